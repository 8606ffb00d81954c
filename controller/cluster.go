package controller

import (
	"context"
	"errors"
	"net/netip"
	"slices"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/controller/store"
)

// cordons has one row.
const (
	cordons   = store.Table[bool]("cordon")
	cordonKey = "node"
)

// Cluster is what a controller needs of the other nodes. Only HasAddress is called under a lock.
type Cluster interface {
	// Claim keeps other nodes from a name or a domain until release, and from then on
	// for as long as a sandbox here has it.
	Claim(ctx context.Context, handle Handle) (release func(), err error)
	// Publish tells of any change to Handles, if it can do so now.
	Publish(ctx context.Context)
	// FetchImage stores an image that another node has.
	FetchImage(ctx context.Context, digest string) error
	// HasAddress reports whether an address is this node's to give out.
	HasAddress(netip.Addr) bool
}

// Join makes the controller a node of a cluster. Call it once, before any request.
func (c *Controller) Join(cluster Cluster) {
	c.cluster.Store(&cluster)
	c.addresses.Confine(cluster.HasAddress)
}

// lackError is a check's refusal for want of something that the cluster can supply.
// The checks of a change come before its effects, so it can then be tried again.
type lackError struct{ handle Handle }

func (e lackError) Error() string { return "this node lacks " + string(e.handle) }

// inOrder calls do under the changing lock, and puts all that it writes in one commit.
// What do lacks is fetched between tries, so that no lock is held across the network.
func (c *Controller) inOrder(do func() error) error {
	cluster := c.cluster.Load()
	if cluster == nil {
		return c.tryInOrder(nil, do)
	}
	before := c.HandlesVersion()
	var supplied []Handle
	for {
		err := c.tryInOrder(supplied, do)
		lack, lacks := errors.AsType[lackError](err)
		if !lacks {
			if c.HandlesVersion() != before {
				(*cluster).Publish(c.serving)
			}
			return err
		}
		if kind, digest := lack.handle.Split(); kind == HandleImage {
			err = c.space.Spend(c.serving, func(ctx context.Context) error { return (*cluster).FetchImage(ctx, digest) })
		} else {
			var release func()
			if release, err = (*cluster).Claim(c.serving, lack.handle); err == nil {
				defer release()
			}
		}
		if err != nil {
			return err
		}
		supplied = append(supplied, lack.handle)
	}
}

// checkSupplied needs changing. Without a cluster nothing is ever lacking.
func (c *Controller) checkSupplied(handle Handle) error {
	if c.cluster.Load() == nil || slices.Contains(c.supplied, handle) || c.Holds(handle) == Held {
		return nil
	}
	return lackError{handle}
}

// checkClaimed is checkSupplied for the name of a sandbox, which may have none. It
// looks at no sandbox, so the caller may have one locked.
func (c *Controller) checkClaimed(name string) error {
	if handle := HandleSandbox.Of(name); name != "" && c.cluster.Load() != nil && !slices.Contains(c.supplied, handle) {
		return lackError{handle}
	}
	return nil
}

// nodeName is empty outside a cluster, where it would tell nothing.
func (c *Controller) nodeName() string {
	if c.cluster.Load() == nil {
		return ""
	}
	return c.config.NodeName
}

// Node describes the node, as if it were alone.
func (c *Controller) Node(context.Context) (api.Node, error) {
	cordoned, _, err := cordons.Get(c.db, cordonKey)
	return api.Node{
		Name: c.config.NodeName, Status: api.NodeUp, Cordoned: cordoned, WorkspaceOwner: true,
		Version: c.config.Version, Runtime: c.driver.Runtime().Name, Cores: c.config.Cores,
		Capacity: c.config.Capacity, Reserved: c.ledger.Reserved(), Sandboxes: c.addresses.Count(),
	}, err
}

// Cordon keeps new sandboxes off the node, or lets them on again.
func (c *Controller) Cordon(ctx context.Context, name string, cordoned bool) (api.Node, error) {
	err := c.CheckNode(name)
	if err == nil {
		err = c.change(ctx, func() error { c.db.Write(cordons.Put(cordonKey, cordoned)); return nil })
	}
	if err != nil {
		return api.Node{}, err
	}
	return c.Node(ctx)
}

// CheckNode checks that a name, if one is given, is this node's.
func (c *Controller) CheckNode(name string) error {
	if name != "" && name != c.config.NodeName {
		return api.Errorf(api.CodeNotFound, "there is no node %.64q: `rouse nodes` lists them", name)
	}
	return nil
}

// checkCordon lets forks and restores through, since they can run nowhere else.
func (c *Controller) checkCordon(rec *record) error {
	cordoned, _, err := cordons.Get(c.db, cordonKey)
	if cordoned && rec.ParentID == "" {
		return api.Errorf(api.CodeWorkspaceFull, "node %[1]s is cordoned: `rouse nodes uncordon %[1]s` lets it take sandboxes", c.config.NodeName)
	}
	return err
}

// Addresses lists those of the live sandboxes.
func (c *Controller) Addresses() (addresses []netip.Addr) {
	for _, sb := range c.sandboxes.all() {
		if rec := sb.record(); rec.Status != terminated {
			addresses = append(addresses, rec.Address)
		}
	}
	return addresses
}

// isElsewhere reports whether an address is for another node to give out.
func (c *Controller) isElsewhere(address netip.Addr) bool {
	cluster := c.cluster.Load()
	return cluster != nil && !(*cluster).HasAddress(address)
}
