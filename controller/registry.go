package controller

import (
	"iter"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/rouse-vm/rouse/api"
)

// registry finds sandboxes, removed ones too. A name goes on finding a removed
// sandbox until another takes it, so that its callers learn what became of it.
type registry struct {
	mu     sync.RWMutex
	byID   map[string]*sandbox
	byName map[string]*sandbox
	byAge  []listed
	// byDomain has the custom domains of ports, which pass on as names do.
	byDomain map[string]*sandbox
	// version grows after each change to these, and after a sandbox is removed.
	version atomic.Uint64
}

type listed struct {
	Cursor
	sandbox *sandbox
}

func newRegistry() *registry {
	return &registry{byID: map[string]*sandbox{}, byName: map[string]*sandbox{}, byDomain: map[string]*sandbox{}}
}

func (r *registry) find(ref string) (*sandbox, error) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	if sb := r.byID[ref]; sb != nil {
		return sb, nil
	}
	if sb := r.byName[ref]; sb != nil {
		return sb, nil
	}
	return nil, api.Errorf(api.CodeNotFound, "there is no sandbox %.64q", ref)
}

// lockLive finds a sandbox that is not removed, and returns it locked.
func (r *registry) lockLive(ref string) (*sandbox, error) {
	sb, err := r.find(ref)
	if err != nil {
		return nil, err
	}
	sb.mu.Lock()
	if sb.rec.gone() {
		defer sb.mu.Unlock()
		return nil, errRemoved(&sb.rec)
	}
	return sb, nil
}

// liveRecord is the record of a sandbox that is not removed.
func (r *registry) liveRecord(ref string) (record, error) {
	sb, err := r.lockLive(ref)
	if err != nil {
		return record{}, err
	}
	defer sb.mu.Unlock()
	return sb.rec, nil
}

// checkFree checks that no live sandbox has a name.
func (r *registry) checkFree(name string) error {
	if holder, _ := r.find(name); holder != nil && holder.record().Status != terminated {
		return errNameTaken(name)
	}
	return nil
}

// put lists a sandbox under its ID, and under a name in place of an old one. Either may be empty.
func (r *registry) put(sb *sandbox, oldName, name string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.version.Add(1)
	if r.byID[sb.id] == nil {
		at, _ := r.placeLocked(sb.rec.birth())
		r.byID[sb.id], r.byAge = sb, slices.Insert(r.byAge, at, listed{sb.rec.birth(), sb})
	}
	if r.byName[oldName] == sb {
		delete(r.byName, oldName)
	}
	if name != "" {
		r.byName[name] = sb
	}
}

func (r *registry) findDomain(name string) *sandbox {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.byDomain[name]
}

// putDomains lists a sandbox under the domains of its ports, in place of its old ports'.
func (r *registry) putDomains(sb *sandbox, old, ports []api.Port) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.version.Add(1)
	r.dropDomainsLocked(sb, old)
	for _, port := range ports {
		for _, name := range port.Domains {
			r.byDomain[name] = sb
		}
	}
}

func (r *registry) dropDomainsLocked(sb *sandbox, ports []api.Port) {
	for _, port := range ports {
		for _, name := range port.Domains {
			if r.byDomain[name] == sb {
				delete(r.byDomain, name)
			}
		}
	}
}

func (r *registry) forget(rec record) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.byName[rec.Name] == r.byID[rec.ID] {
		delete(r.byName, rec.Name)
	}
	r.dropDomainsLocked(r.byID[rec.ID], rec.Spec.Ports)
	delete(r.byID, rec.ID)
	if at, found := r.placeLocked(rec.birth()); found {
		r.byAge = slices.Delete(r.byAge, at, at+1)
	}
	r.version.Add(1)
}

func (r *registry) all() []*sandbox {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return slices.Collect(maps.Values(r.byID))
}

func (r *registry) placeLocked(b Cursor) (at int, found bool) {
	return slices.BinarySearchFunc(r.byAge, b, func(l listed, b Cursor) int { return l.Compare(b) })
}

// youngerThan goes through sandboxes, oldest first, with the registry unlocked.
func (r *registry) youngerThan(b Cursor) iter.Seq[*sandbox] {
	return func(yield func(*sandbox) bool) {
		for batch := r.batchAfter(b); len(batch) > 0; batch = r.batchAfter(batch[len(batch)-1].Cursor) {
			for _, l := range batch {
				if !yield(l.sandbox) {
					return
				}
			}
		}
	}
}

func (r *registry) batchAfter(b Cursor) []listed {
	r.mu.RLock()
	defer r.mu.RUnlock()
	at, found := r.placeLocked(b)
	if found {
		at++
	}
	return slices.Clone(r.byAge[at:min(at+defaultPage+1, len(r.byAge))])
}
