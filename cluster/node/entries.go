package node

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/cluster"
	"github.com/rouse-vm/rouse/controller"
)

const (
	// batchSize keeps one script from holding up Redis.
	batchSize = 500
	// maxSwaps is how often a claim goes on after it finds that the entry has just changed.
	maxSwaps = 5
)

// entries are the node's own part of the directory.
type entries struct {
	mu sync.Mutex
	// claimed counts the requests in flight that may take each handle.
	claimed map[controller.Handle]int
	// stale says that something other than the controller's handles has changed.
	stale bool
	// clashes are handles that are held here and listed for another node.
	clashes []controller.Handle

	// writing orders the writes to the directory, and guards the rest.
	writing sync.Mutex
	written map[controller.Handle]controller.Holding
	version uint64
}

// Holds is the controller's answer, with what only the Node knows. A claim is looked
// for first, since it ends only after the controller has taken the handle.
func (n *Node) Holds(handle controller.Handle) controller.Holding {
	n.entries.mu.Lock()
	claimed := n.entries.claimed[handle] > 0
	n.entries.mu.Unlock()
	holding := max(n.control.Holds(handle), n.holdsBlock(handle))
	if claimed {
		return max(holding, controller.Claimed)
	}
	return holding
}

// Claim implements controller.Cluster. The claim is noted before any other node is
// asked, so of two that want a handle at once, at least one hears of the other.
func (n *Node) Claim(ctx context.Context, handle controller.Handle) (release func(), err error) {
	e := &n.entries
	count := func(by int) {
		e.mu.Lock()
		defer e.mu.Unlock()
		if e.claimed[handle] += by; e.claimed[handle] == 0 {
			delete(e.claimed, handle)
		}
		e.stale = true
	}
	count(1)
	if err := n.take(ctx, handle); err != nil {
		count(-1)
		return nil, err
	}
	return func() { count(-1) }, nil
}

// takenError is a refusal because of what another node holds.
type takenError struct {
	problem *api.Error
	node    string
	holding controller.Holding
}

func (e takenError) Error() string { return e.problem.Error() }
func (e takenError) Unwrap() error { return e.problem }

func errTaken(handle controller.Handle, node string, holding controller.Holding) error {
	kind, name := handle.Split()
	noun := "name"
	if kind == controller.HandleDomain {
		noun = "domain"
	}
	return takenError{api.Errorf(api.CodeAlreadyExists, "a sandbox on node %s already has the %s %s", node, noun, name), node, holding}
}

// take makes a handle's entry this node's, and makes sure that no other node has the handle.
func (n *Node) take(ctx context.Context, handle controller.Handle) error {
	directory := n.config.Directory
	for range maxSwaps {
		reading, err := directory.Read(ctx, handle)
		if err != nil {
			return cluster.ErrNoRedis
		}
		if err := n.checkLapsed(ctx, handle, reading.Entry); err != nil {
			return err
		}
		n.entries.writing.Lock()
		swapped, err := directory.Swap(ctx, handle, reading.Entry, cluster.NewEntry(n.config.Name, controller.Claimed))
		if swapped || err != nil {
			// So the next publish takes it out again, unless a sandbox has it by then.
			n.entries.written[handle] = controller.Claimed
		}
		n.entries.writing.Unlock()
		if err != nil {
			return cluster.ErrNoRedis
		}
		if swapped {
			return n.checkUnlisted(ctx, handle, reading)
		}
	}
	return api.Errorf(api.CodeUnavailable, "other nodes keep claiming %s", handle)
}

// checkLapsed checks that an entry's node no longer has the handle. One that is down is taken to.
func (n *Node) checkLapsed(ctx context.Context, handle controller.Handle, entry cluster.Entry) error {
	if !entry.Live() || entry.Node() == n.config.Name {
		return nil
	}
	peer := n.roster.Peer(entry.Node())
	if peer == nil && !n.roster.RedisUp() {
		return cluster.ErrNoRedis
	} else if peer == nil {
		return nil
	}
	if holding, err := peer.Holds(ctx, handle); err != nil || holding >= controller.Claimed {
		return errTaken(handle, peer.Name, holding)
	}
	return nil
}

// checkUnlisted asks the nodes whose entries Redis may have lost.
func (n *Node) checkUnlisted(ctx context.Context, handle controller.Handle, reading cluster.Reading) error {
	holder, holding, unheard := cluster.Search(ctx, n.without(reading.Behind), handle)
	if holding >= controller.Claimed {
		return errTaken(handle, holder.Name, holding)
	}
	if away := reading.Unknown(unheard); away != nil {
		return api.Errorf(api.CodeUnavailable, "node %[1]s is down and Redis has lost its entries, so %[2]s may be taken: "+
			"start that node, or if it is lost run `rouse nodes forget %[1]s`", away.Name, handle)
	}
	return nil
}

// without returns the peers other than this node.
func (n *Node) without(peers []*cluster.Peer) []*cluster.Peer {
	return slices.DeleteFunc(slices.Clone(peers), func(p *cluster.Peer) bool { return p.Name == n.config.Name })
}

// Publish implements controller.Cluster. What it cannot write is written at a later beat.
func (n *Node) Publish(ctx context.Context) {
	if n.roster.RedisUp() {
		_ = n.publish(ctx, false)
	}
}

// publish writes the entries that differ from what was written, or all.
func (n *Node) publish(ctx context.Context, all bool) error {
	e := &n.entries
	e.writing.Lock()
	defer e.writing.Unlock()
	version := n.control.HandlesVersion()
	e.mu.Lock()
	claimed, stale := slices.Collect(maps.Keys(e.claimed)), e.stale
	e.stale = false
	e.mu.Unlock()
	if !all && !stale && version == e.version {
		return nil
	}
	wanted := n.control.Handles()
	for _, block := range n.state.Load().Blocks {
		wanted[blockHandle(block)] = controller.Held
	}
	for _, handle := range claimed {
		wanted[handle] = max(wanted[handle], controller.Claimed)
	}
	var changed []controller.Handle
	for handle, holding := range wanted {
		if all || e.written[handle] != holding {
			changed = append(changed, handle)
		}
	}
	for handle := range e.written {
		if wanted[handle] == controller.NotHeld {
			changed = append(changed, handle)
		}
	}
	for batch := range slices.Chunk(changed, batchSize) {
		clashes, err := n.config.Directory.Write(ctx, n.config.Name, batch, wanted)
		e.mu.Lock()
		for _, handle := range clashes {
			e.clashes = append(e.clashes, controller.Handle(handle))
		}
		e.stale = e.stale || err != nil
		e.mu.Unlock()
		if err != nil {
			return err
		}
	}
	e.written, e.version = wanted, version
	return nil
}

// settleClashes takes back each entry whose node does not have the handle. If that node
// does, both were given it while they could not hear of each other, and the one in the
// directory keeps it, since that is where requests have been going.
func (n *Node) settleClashes(ctx context.Context) (failure error) {
	e := &n.entries
	e.mu.Lock()
	clashes := slices.Compact(slices.Sorted(slices.Values(e.clashes)))
	e.clashes = nil
	e.mu.Unlock()
	for _, handle := range clashes {
		if n.Holds(handle) != controller.Held {
			continue
		}
		reading, err := n.config.Directory.Read(ctx, handle)
		if err == nil {
			err = n.checkLapsed(ctx, handle, reading.Entry)
		}
		settled := false
		if taken, ok := errors.AsType[takenError](err); ok && taken.holding == controller.Held {
			n.log.Warn("another node has what this one had, and keeps it", "what", handle, "node", taken.node)
			err = n.yield(ctx, handle, taken.node)
			settled = err == nil
		} else if err == nil {
			settled, err = n.config.Directory.Swap(ctx, handle, reading.Entry, cluster.NewEntry(n.config.Name, controller.Held))
		}
		if failure = errors.Join(failure, err); !settled {
			e.mu.Lock()
			e.clashes = append(e.clashes, handle)
			e.mu.Unlock()
		}
	}
	return failure
}

func (n *Node) yield(ctx context.Context, handle controller.Handle, to string) error {
	if kind, _ := handle.Split(); kind != handleBlock {
		return n.control.Yield(ctx, handle, to)
	}
	return n.edit(func(s *State) {
		s.Blocks = slices.DeleteFunc(slices.Clone(s.Blocks), func(block int) bool { return blockHandle(block) == handle })
	})
}
