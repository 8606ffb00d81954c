package controller

import (
	"context"
	"time"

	"github.com/rouse-vm/rouse/api"
)

// busyRecheck is when a sandbox is looked at again that an operation kept from parking.
const busyRecheck = time.Second

// idler is a sandbox as it was seen while idle.
type idler struct {
	sandbox *sandbox
	run     *run
	since   time.Time
	size    api.Resources
}

// idleLocked reports whether a sandbox may park for idleness, and has been quiet for that long.
func (sb *sandbox) idleLocked(quiet time.Duration) (idler, bool) {
	r := sb.run
	if r == nil || sb.rec.idleTTL() == 0 || sb.op != nil || r.inFlight > 0 || sb.waiting > 0 || time.Since(r.lastActive) < quiet {
		return idler{}, false
	}
	return idler{sb, r, r.lastActive, sb.rec.Spec.Size()}, true
}

// keptAwake may ask the guest, and so is called without the lock.
func (i idler) keptAwake(ctx context.Context) bool {
	return i.sandbox.journal.KeepsAwake(ctx, i.sandbox.id, i.run.instance.Guest())
}

// parkIdle parks a sandbox if nothing has happened since it was seen. That check
// and the closing of the gate are one step, so no work is ever cut.
func (c *Controller) parkIdle(seen idler, cause string) *operation {
	sb := seen.sandbox
	sb.mu.Lock()
	defer sb.mu.Unlock()
	if now, _ := sb.idleLocked(0); now != seen || c.accepting() != nil {
		return nil
	}
	return c.parkLocked(sb, true, cause)
}

// nominate is told of a deadline that has passed in Redis, which may be out of date.
func (c *Controller) nominate(id string) {
	sb, err := c.sandboxes.find(id)
	if err != nil {
		return
	}
	sb.mu.Lock()
	defer sb.mu.Unlock()
	idleTTL := sb.rec.Spec.IdleTTL
	idle, ok := sb.idleLocked(time.Duration(idleTTL))
	if !ok {
		sb.postponeLocked(busyRecheck)
		return
	}
	c.operations.background(func(ctx context.Context) {
		keptAwake := idle.keptAwake(ctx)
		if !keptAwake && c.parkIdle(idle, "idle for "+idleTTL.String()) != nil {
			return
		}
		sb.mu.Lock()
		defer sb.mu.Unlock()
		if keptAwake {
			sb.postponeLocked(sb.rec.idleTTL())
		} else {
			sb.postponeLocked(busyRecheck)
		}
	})
}

// rearm gives Redis every deadline again.
func (c *Controller) rearm() {
	for _, sb := range c.sandboxes.all() {
		sb.mu.Lock()
		sb.armLocked()
		sb.mu.Unlock()
	}
}

// idleDeadlineLocked is zero for a sandbox that has none.
func (sb *sandbox) idleDeadlineLocked() time.Time {
	switch idle := sb.rec.idleTTL(); {
	case sb.run == nil || idle == 0:
		return time.Time{}
	case sb.run.inFlight > 0:
		return time.Now().Add(idle)
	default:
		return sb.run.lastActive.Add(idle)
	}
}

func (sb *sandbox) armLocked() {
	if at := sb.idleDeadlineLocked(); !at.IsZero() {
		sb.deadlines.Arm(sb.id, at)
	}
}

// postponeLocked arms the deadline, or if that has passed one this long from now.
func (sb *sandbox) postponeLocked(wait time.Duration) {
	if at := sb.idleDeadlineLocked(); !at.IsZero() && !at.After(time.Now()) {
		sb.deadlines.Arm(sb.id, time.Now().Add(wait))
	} else {
		sb.armLocked()
	}
}
