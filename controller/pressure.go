package controller

import (
	"context"
	"slices"
	"time"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/controller/capacity"
)

const (
	// minQuiet is how long a sandbox must have been idle to be parked for another.
	// Without it, two busy sandboxes would take turns at every request.
	minQuiet = 3 * time.Second
	// pressureRounds is how often one caller makes room that others then take.
	pressureRounds = 4
)

// wakeOnRequest starts a wake for held callers, unless one of them already has.
// If there is no room it first parks the sandboxes that have been idle longest.
func (c *Controller) wakeOnRequest(ctx context.Context, sb *sandbox) error {
	err := c.tryWake(sb)
	if api.CodeOf(err) != api.CodeWorkspaceFull {
		return err
	}
	// One caller at a time, or each would park a sandbox for the same room.
	select {
	case c.pressure <- struct{}{}:
		defer func() { <-c.pressure }()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	rec := sb.record()
	for round := 0; ; round++ {
		if err = c.tryWake(sb); api.CodeOf(err) != api.CodeWorkspaceFull || round == pressureRounds {
			return err
		}
		parks, possible := c.makeRoom(ctx, &rec)
		if !possible {
			return err
		}
		for _, op := range parks {
			select {
			case <-op.done:
			case <-ctx.Done():
				return context.Cause(ctx)
			}
		}
	}
}

func (c *Controller) tryWake(sb *sandbox) error {
	sb.mu.Lock()
	defer sb.mu.Unlock()
	// Whatever has changed since the caller looked, it sees when it looks again.
	if sb.op != nil || sb.run != nil || sb.rec.gone() || sb.staleLocked() || time.Now().Before(sb.retryAt) {
		return nil
	}
	if err := c.accepting(); err != nil {
		return err
	}
	_, err := c.wakeLocked(sb, "for a request")
	return err
}

// makeRoom starts the parks that would let a sandbox fit, and returns them with
// those under way. It starts none if all together would not be enough.
func (c *Controller) makeRoom(ctx context.Context, rec *record) (parks []*operation, possible bool) {
	need, room := rec.Spec.Size(), c.ledger.Free()
	var candidates []idler
	for _, id := range c.ledger.Holders() {
		sb, err := c.sandboxes.find(id)
		if err != nil {
			continue
		}
		sb.mu.Lock()
		if idle, ok := sb.idleLocked(minQuiet); ok {
			candidates = append(candidates, idle)
		} else if sb.op != nil && sb.op.kind == api.OperationPark && sb.waiting == 0 && !capacity.Covers(room, need) {
			parks, room = append(parks, sb.op), capacity.Sum(room, sb.rec.Spec.Size())
		}
		sb.mu.Unlock()
	}
	slices.SortFunc(candidates, func(a, b idler) int { return a.since.Compare(b.since) })
	var chosen []idler
	for _, idle := range candidates {
		if !capacity.Covers(room, need) && !idle.keptAwake(ctx) {
			chosen, room = append(chosen, idle), capacity.Sum(room, idle.size)
		}
	}
	if !capacity.Covers(room, need) {
		return nil, false
	}
	for _, idle := range chosen {
		if op := c.parkIdle(idle, "to make room for "+rec.ref()); op != nil {
			parks = append(parks, op)
		}
	}
	return parks, true
}
