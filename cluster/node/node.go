// Package node puts a controller in a cluster. It serves the other members, keeps the
// directory in step with the controller, and owns or mirrors the workspace's records.
package node

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/rouse-vm/rouse/cluster"
	"github.com/rouse-vm/rouse/controller"
	"github.com/rouse-vm/rouse/ignite/image"
)

// Config is what a Node is made of.
type Config struct {
	Name string
	// Address is where the other members reach it.
	Address      string
	Installation string
	Domain       string
	// Owner makes its database the owner of the workspace's records.
	Owner bool
	// State is what was read from StatePath.
	State     State
	StatePath string

	Directory  cluster.Directory
	Controller *controller.Controller
	Images     *image.Store
	Logger     *slog.Logger
}

// Node implements controller.Cluster.
type Node struct {
	config  Config
	control *controller.Controller
	roster  *cluster.Roster
	log     *slog.Logger

	life    context.Context
	leave   context.CancelFunc
	workers sync.WaitGroup

	saving sync.Mutex
	state  atomic.Pointer[State]

	entries entries
	// syncing orders the changes to records.
	syncing sync.Mutex
	records atomic.Pointer[edition]
	// unrevised says that the owner has changes that are in no edition yet.
	unrevised atomic.Bool
	fetches   singleflight.Group
	catchUps  singleflight.Group
}

// Check refuses a member that would harm the cluster by joining, before anything of it
// is started. A router has no Name. A node that has joined before may start without Redis.
func (c Config) Check() error {
	roster := c.Directory.Roster
	if err := roster.Read(); err != nil && (c.State.Name == "" || c.Owner != c.State.Owner || errors.Is(err, cluster.ErrOtherKey)) {
		return fmt.Errorf("--redis: %w", err)
	}
	for _, other := range roster.Records() {
		switch own := c.State.Workspace.ID; {
		case other.Forgotten:
		case other.WorkspaceOwner && !c.Owner && other.Name != c.Name && other.Domain != c.Domain:
			return fmt.Errorf("--domain: is %s here and %s on node %s: it must be the same on every member", c.Domain, other.Domain, other.Name)
		case other.Name == c.Name && other.Installation != c.Installation:
			return fmt.Errorf("--node-name: the cluster has a node %[1]s with another data folder: choose another name, or if that one is lost run `rouse nodes forget %[1]s`", c.Name)
		case other.Name == c.Name:
		case other.WorkspaceOwner && c.Owner:
			return fmt.Errorf("--workspace-owner: node %[1]s is the owner: start it without this flag first, or if it is lost run `rouse nodes forget %[1]s`", other.Name)
		case other.Workspace.ID != own && (c.Owner || own != ""):
			return fmt.Errorf("--data: this folder does not have the workspace of node %s: to own that, it must first join without --workspace-owner; a node of another cluster cannot join", other.Name)
		// Its copy would replace the newer ones, and bring back what has been revoked.
		case c.Owner && other.Workspace.After(c.State.Workspace) && (!c.State.Owner || other.Workspace.Term > c.State.Workspace.Term):
			return fmt.Errorf("--workspace-owner: node %[1]s has newer records than this folder: start this node without the flag first, so that it takes them, "+
				"or if that one is lost run `rouse nodes forget %[1]s`", other.Name)
		}
	}
	return nil
}

// Join returns once the node has the workspace's records and addresses to give out.
// The other members learn of it at Announce.
func Join(ctx context.Context, config Config) (*Node, error) {
	n := &Node{config: config, control: config.Controller, roster: config.Directory.Roster, log: config.Logger}
	n.state.Store(&config.State)
	n.entries.claimed = map[controller.Handle]int{}
	n.entries.written = map[controller.Handle]controller.Holding{}
	n.life, n.leave = context.WithCancel(context.WithoutCancel(ctx))
	err := n.openWorkspace(ctx)
	if err == nil && len(config.State.Blocks) == 0 {
		err = n.takeFirstBlocks(ctx)
	}
	if err != nil {
		n.leave()
		return nil, err
	}
	n.control.Join(n)
	return n, nil
}

// Announce starts the heartbeats. Call it once the node's listener is served.
func (n *Node) Announce() {
	n.beat()
	n.workers.Go(func() { cluster.Every(n.life, cluster.Beat, n.beat) })
	// These wait for other nodes, which must not hold up a heartbeat.
	n.keepUp("cannot bring the workspace's records up to date", n.sync)
	n.keepUp("cannot put the directory in order", func(ctx context.Context) error {
		return errors.Join(n.settleClashes(ctx), n.keepAddressesSpare(ctx), n.rememberNodes())
	})
}

// keepUp does a job at every beat, and logs the first of a run of failures.
func (n *Node) keepUp(failure string, job func(context.Context) error) {
	failing := false
	n.workers.Go(func() {
		cluster.Every(n.life, cluster.Beat, func() {
			err := job(n.life)
			if err != nil && !failing && n.life.Err() == nil {
				n.log.Warn(failure, "error", err)
			}
			failing = err != nil
		})
	})
}

// Leave tells the other members that the node is down. Requests in flight go on.
func (n *Node) Leave() {
	n.leave()
	n.workers.Wait()
}

// beat writes the node's record, and whatever of its entries Redis lacks. The roster
// reports a Redis that is down.
func (n *Node) beat() {
	state := n.state.Load()
	record := cluster.Record{Installation: n.config.Installation, Domain: n.config.Domain, Workspace: state.Workspace, Blocks: state.Blocks}
	record.Node, _ = n.control.Node(n.life)
	record.Address, record.WorkspaceOwner, record.HeartbeatAt = n.config.Address, state.Owner, time.Now().UTC()
	// The clock may have gone back, or the node been forgotten by a member whose clock is ahead.
	record.Seq = record.HeartbeatAt.UnixNano()
	for _, known := range n.roster.Records() {
		if known.Name == record.Name {
			record.Seq = max(record.Seq, known.Seq+1)
		}
	}
	history, published, err := n.config.Directory.Heartbeat(n.life, record)
	n.roster.Learn(record)
	// Publish skips a Redis that the roster takes for down, so until that has seen it
	// back, the entries must not be called whole.
	if err == nil && !n.roster.RedisUp() {
		err = n.roster.Read()
	}
	switch {
	case err != nil:
	case published:
		_ = n.publish(n.life, false)
	default:
		_ = n.config.Directory.Republish(n.life, record.Name, history, n.republish)
	}
}

// republish includes the keys that the node has served. Without their pins, a retry
// that came while it was down would be run again on another node.
func (n *Node) republish() error {
	if err := n.publish(n.life, true); err != nil {
		return err
	}
	expiries, err := n.control.UsedKeys()
	if err != nil {
		return err
	}
	for keys := range slices.Chunk(slices.Collect(maps.Keys(expiries)), batchSize) {
		if err := n.config.Directory.Repin(n.life, n.config.Name, keys, expiries); err != nil {
			return err
		}
	}
	return nil
}
