package front

import (
	"cmp"
	"errors"
	"math"
	"net/http"
	"slices"
	"sync"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/cluster"
	"github.com/rouse-vm/rouse/ingress"
)

// usualSize stands in for a size that the request leaves to a template or the defaults.
var usualSize = api.Resources{CPUs: 1, Memory: 512 * api.MiB}

// placer orders the nodes for a new sandbox. It goes by heartbeats, which may be a
// second old, so the node that is chosen has the last word.
type placer struct {
	mu sync.Mutex
	// loads has what this front has placed since each node's last heartbeat, so that a burst is spread.
	loads map[string]cluster.Record
}

func (p *placer) loadLocked(peer *cluster.Peer) cluster.Record {
	if record := peer.Record(); record.Seq > p.loads[peer.Name].Seq {
		return record
	}
	return p.loads[peer.Name]
}

// order puts first the node that would have the least of its CPUs or memory reserved,
// and of equals the one with the fewest sandboxes. Those that seem unfit come last.
func (p *placer) order(peers []*cluster.Peer, size api.Resources) []*cluster.Peer {
	p.mu.Lock()
	defer p.mu.Unlock()
	loads := map[string]cluster.Record{}
	for _, peer := range peers {
		loads[peer.Name] = p.loadLocked(peer)
	}
	share := func(node cluster.Record) float64 {
		share := max(float64(node.Reserved.CPUs+size.CPUs)/float64(node.Capacity.CPUs), float64(node.Reserved.Memory+size.Memory)/float64(node.Capacity.Memory))
		if node.Cordoned || node.Cores < size.CPUs {
			return math.Inf(1)
		}
		return share
	}
	slices.SortStableFunc(peers, func(p, q *cluster.Peer) int {
		a, b := loads[p.Name], loads[q.Name]
		return cmp.Or(cmp.Compare(share(a), share(b)), cmp.Compare(a.Sandboxes, b.Sandboxes))
	})
	if p.loads = loads; len(peers) > 0 {
		first := loads[peers[0].Name]
		first.Reserved.CPUs, first.Reserved.Memory, first.Sandboxes = first.Reserved.CPUs+size.CPUs, first.Reserved.Memory+size.Memory, first.Sandboxes+1
		loads[first.Name] = first
	}
	return peers
}

// candidates lists the nodes to try for a new sandbox, or the one that the caller named.
func (f *Front) candidates(node string, size api.Resources) ([]*cluster.Peer, error) {
	f.roster.Freshen()
	if node != "" {
		peer, err := f.named(node)
		return []*cluster.Peer{peer}, err
	}
	size.CPUs, size.Memory = cmp.Or(max(size.CPUs, 0), usualSize.CPUs), cmp.Or(max(size.Memory, 0), usualSize.Memory)
	if peers := f.placer.order(f.anyOrder(), size); len(peers) > 0 {
		return peers, nil
	}
	return nil, errNoNode
}

func (f *Front) create(w http.ResponseWriter, r *http.Request) error {
	body, err := readBody(w, r)
	if err != nil {
		return err
	}
	request := cluster.Peek[api.CreateRequest](body)
	return f.start(w, r, body, func() ([]*cluster.Peer, error) {
		return f.candidates(request.Node, api.Resources{CPUs: request.CPUs, Memory: request.Memory})
	})
}

// start tries nodes in turn, until one does more than say that it has no room or cannot
// be reached. If all do, the caller gets the first refusal, which is from the best node.
func (f *Front) start(w http.ResponseWriter, r *http.Request, body []byte, candidates func() ([]*cluster.Peer, error)) error {
	key, earlier, err := f.lookUpKey(r)
	if err != nil {
		return err
	}
	peers := []*cluster.Peer{earlier}
	if earlier == nil {
		if peers, err = candidates(); err != nil {
			return err
		}
	}
	var chosen *cluster.Recording
	for _, candidate := range peers {
		peer, pinErr := key.pin(r.Context(), candidate)
		if pinErr != nil {
			return pinErr
		}
		var answer *cluster.Recording
		if answer, err = call(r, peer, r.URL.RequestURI(), body); err != nil && !errors.Is(err, ingress.ErrUnreached) {
			return err
		}
		noRoom := err != nil || lacksRoom(answer.Problem())
		if err == nil && (chosen == nil || !noRoom) {
			chosen = answer
			f.noteOperation(answer.Fields, peer)
		}
		if err == nil && answer.OK() || !key.unpin(r.Context()) || !noRoom {
			break
		}
	}
	if chosen == nil {
		return err
	}
	chosen.Replay(w)
	return nil
}

// lacksRoom is for the refusals that a node gives before it has begun anything, and another node might not.
func lacksRoom(problem *api.Error) bool {
	return problem != nil && slices.Contains([]api.Code{api.CodeWorkspaceFull, api.CodeDiskFull, api.CodeUnavailable}, problem.Code)
}

// importSnapshot is a create whose body can be sent only once, so only the best node is tried.
func (f *Front) importSnapshot(w http.ResponseWriter, r *http.Request) error {
	peers, err := f.candidates(r.URL.Query().Get("node"), api.Resources{})
	if err != nil {
		return err
	}
	return toPeer(w, r, peers[0])
}
