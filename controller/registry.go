package controller

import (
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
	// byDomain has the custom domains of ports, which pass on as names do.
	byDomain map[string]*sandbox
	// version grows after each change to these, and after a sandbox is removed.
	version atomic.Uint64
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
	r.byID[sb.id] = sb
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
	r.version.Add(1)
}

func (r *registry) all() []*sandbox {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return slices.Collect(maps.Values(r.byID))
}
