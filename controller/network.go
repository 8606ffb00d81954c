package controller

import (
	"cmp"
	"context"
	"errors"
	"sync"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/controller/capacity"
	"github.com/rouse-vm/rouse/controller/network"
	"github.com/rouse-vm/rouse/controller/store"
	"github.com/rouse-vm/rouse/egress/control"
	"github.com/rouse-vm/rouse/egress/policy"
)

const (
	// addressCursors has one row.
	addressCursors   = store.Table[capacity.Cursor]("addresses")
	addressCursorKey = "cursor"
)

// Network reads a sandbox's network policy.
func (c *Controller) Network(_ context.Context, ref string) (api.Network, error) {
	sb, err := c.sandboxes.find(ref)
	if err != nil {
		return api.Network{}, err
	}
	rec := sb.record()
	return c.networkView(&rec), nil
}

func (c *Controller) networkView(rec *record) api.Network {
	view := api.Network{NetworkPolicy: rec.Spec.NetworkPolicy}
	if rec.Status != terminated {
		view.Notices = network.Notices(view.NetworkPolicy, network.Facts{
			Subnet: subnet, NoEgress: c.limits.NoEgress, DomainsOff: !c.Gates().On(api.GateEgressDomains), Taken: c.addresses.Taken,
			Elsewhere: c.isElsewhere,
		})
	}
	return view
}

// SetNetwork replaces a sandbox's network policy, and returns once the connections
// that the new one forbids are closed. It is no operation, and wakes nothing.
func (c *Controller) SetNetwork(ctx context.Context, ref string, doc api.NetworkPolicy) (view api.Network, err error) {
	var id string
	err = c.change(ctx, func() error {
		sb, err := c.sandboxes.lockLive(ref)
		if err != nil {
			return err
		}
		defer sb.mu.Unlock()
		doc, err := c.limits.CheckNetwork(sb.rec.Spec.Network, doc)
		if err = cmp.Or(err, c.checkDomainGate(doc)); err != nil {
			return err
		}
		id, sb.rec.Spec.NetworkPolicy = sb.id, doc
		sb.saveLocked()
		sb.tellLocked(api.Event{Kind: api.EventUpdated, Message: "changed network_policy"})
		c.publishLocked(sb)
		view = c.networkView(&sb.rec)
		return nil
	})
	if err != nil {
		return view, err
	}
	return view, c.network.Settle(ctx, id)
}

func (c *Controller) checkDomainGate(doc api.NetworkPolicy) error {
	if !doc.HasDomainRules() {
		return nil
	}
	return c.Gates().Check(api.GateEgressDomains)
}

// publishLocked makes a sandbox's name and policy, as they now are, take effect.
func (c *Controller) publishLocked(sb *sandbox) {
	rec := &sb.rec
	if rec.Status == terminated || rec.Spec.Network == api.NetworkNone {
		return
	}
	doc := rec.Spec.NetworkPolicy
	c.addresses.Claim(sb.id, network.PeerBlocks(doc, subnet))
	// Dropping the rules instead would give ports 80 and 443 back to allow_out.
	if !c.Gates().On(api.GateEgressDomains) && len(doc.AllowOutDomains) > 0 {
		doc.AllowOutDomains, doc.DenyOutDomains = nil, doc.AllowOutDomains
	}
	c.network.Put(control.Sandbox{ID: sb.id, Name: rec.Name, Address: rec.Address, Policy: doc})
}

// republishDomainRules follows a change of the gates.
func (c *Controller) republishDomainRules(ctx context.Context) (err error) {
	var changed []string
	for _, sb := range c.sandboxes.all() {
		sb.mu.Lock()
		if len(sb.rec.Spec.NetworkPolicy.AllowOutDomains) > 0 {
			c.publishLocked(sb)
			changed = append(changed, sb.id)
		}
		sb.mu.Unlock()
	}
	for i := 0; i < len(changed) && err == nil; i++ {
		err = c.network.Settle(ctx, changed[i])
	}
	return err
}

// claimForTemplate keeps the addresses that a template names from new holders.
func (c *Controller) claimForTemplate(name string, doc *api.NetworkPolicy) {
	c.addresses.Claim("template "+name, network.PeerBlocks(*cmp.Or(doc, new(api.NetworkPolicy)), subnet))
}

// openAddresses comes before any sandbox is listed.
func (c *Controller) openAddresses() error {
	cursor, _, cursorErr := addressCursors.Get(c.db, addressCursorKey)
	c.addresses = capacity.NewAddresses(subnet, cursor)
	templates, err := c.templates.All()
	for _, template := range templates {
		c.claimForTemplate(template.Name, template.NetworkPolicy)
	}
	return errors.Join(cursorErr, err)
}

// holdPeer keeps a sandbox awake for another's connection to it, once recovered is closed.
func (c *Controller) holdPeer(recovered <-chan struct{}) control.Holder {
	return func(ctx context.Context, id string) (release func(), err error) {
		select {
		case <-recovered:
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
		lease, err := c.Admit(ctx, id, true)
		if err != nil {
			return nil, err
		}
		if err := c.network.Settle(ctx, id); err != nil {
			lease.Release()
			return nil, err
		}
		return lease.Release, nil
	}
}

// hangUpAll resets the connections of every guest that runs.
func (c *Controller) hangUpAll(ctx context.Context) {
	var group sync.WaitGroup
	for _, sb := range c.sandboxes.all() {
		sb.mu.Lock()
		if r := sb.run; r != nil && r.guest != nil && sb.rec.Spec.Network != api.NetworkNone {
			g := r.guest
			group.Go(func() { _ = g.HangUp(ctx) })
		}
		sb.mu.Unlock()
	}
	group.Wait()
}

// NetworkLog lists the recent verdicts on a sandbox's traffic, oldest first.
func (c *Controller) NetworkLog(ctx context.Context, ref string) (log []api.NetworkLogEntry, err error) {
	rec, cutOff, err := c.connected(ref)
	if err != nil || cutOff != "" {
		return nil, err
	}
	entries, err := c.network.Log(ctx, rec.ID)
	for _, e := range entries {
		log = append(log, api.NetworkLogEntry{Time: e.Time.UTC(), Count: e.Count, Inbound: e.Inbound, NetworkVerdict: network.View(e.Flow, e.Verdict)})
		c.blameGate(&rec, &log[len(log)-1].NetworkVerdict)
	}
	return log, err
}

// CheckNetwork says what would be done with a sandbox's traffic to a target.
func (c *Controller) CheckNetwork(ctx context.Context, ref, target string) (view api.NetworkVerdict, err error) {
	rec, cutOff, err := c.connected(ref)
	flow, targetErr := network.ParseTarget(target)
	if err = cmp.Or(err, targetErr); err != nil {
		return view, err
	}
	if cutOff != "" {
		view = network.View(flow, policy.Refusal("no_network", ""))
		view.Explanation = cutOff
		return view, nil
	}
	verdict, err := c.network.Check(ctx, rec.ID, flow)
	view = network.View(flow, verdict)
	c.blameGate(&rec, &view)
	return view, err
}

// connected finds a sandbox, and says why it has no network if it has none.
func (c *Controller) connected(ref string) (rec record, cutOff string, err error) {
	switch rec, err = c.sandboxes.liveRecord(ref); {
	case err != nil:
	case rec.Spec.Network == api.NetworkNone:
		cutOff = "the sandbox was made with no NIC"
	case c.limits.NoEgress:
		cutOff = "roused runs with --no-egress"
	}
	return rec, cutOff, err
}

// blameGate corrects a refusal by a rule that publishLocked has turned round.
func (c *Controller) blameGate(rec *record, view *api.NetworkVerdict) {
	if view.Reason == string(policy.ReasonDenyOutDomains) && !c.Gates().On(api.GateEgressDomains) && len(rec.Spec.NetworkPolicy.AllowOutDomains) > 0 {
		view.Reason, view.Explanation = "gate_off", "allow_out_domains has "+view.Rule+", but the egress_domains gate is off"
	}
}
