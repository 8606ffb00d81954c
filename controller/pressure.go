package controller

import (
	"slices"
	"time"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/controller/capacity"
)

const (
	// minQuiet is how long a sandbox must have been idle to be parked for another.
	// Without it, two busy sandboxes would take turns at every request.
	minQuiet = 3 * time.Second
	// A sandbox that is at work busyTime after a caller came, and after its own start,
	// is not expected to go idle for that caller.
	busyTime = time.Second
	// roomWait is the most that callers wait for a park to begin.
	roomWait = 10 * time.Second
	// roomRecheck is how often the line is served while nothing frees any room.
	roomRecheck = 100 * time.Millisecond
)

// serveLine finds room for the line, until the controller stops serving.
func (c *Controller) serveLine() {
	for {
		var released <-chan struct{}
		var recheck <-chan time.Time
		if c.makeRoom(c.wakeWhileRoom(c.line.list())) {
			released, recheck = c.ledger.Released(), time.After(roomRecheck)
		}
		select {
		case <-c.line.joined:
		case <-released:
		case <-recheck:
		case <-c.serving.Done():
			return
		}
	}
}

// wakeWhileRoom wakes the head of the line, and returns the rest.
func (c *Controller) wakeWhileRoom(waiters []*waiter) []*waiter {
	for i, w := range waiters {
		err := c.tryWake(w.sandbox)
		if isFull(err) {
			return waiters[i:]
		}
		c.line.dismiss(w, err)
	}
	return nil
}

// makeRoom starts the parks that waiters need, and refuses those for whom none is in
// sight. It reports whether the line must be served again.
func (c *Controller) makeRoom(waiters []*waiter) bool {
	if len(waiters) == 0 {
		return false
	}
	outlook, inTurn := c.lookForRoom(), true
	for _, w := range waiters {
		w.sandbox.mu.Lock()
		wanted, rec := w.sandbox.wantsWakeLocked(), w.sandbox.rec
		w.sandbox.mu.Unlock()
		if wanted && inTurn {
			if chosen, ok := outlook.claim(&rec); ok {
				for _, idle := range chosen {
					c.parkForRoom(idle, rec.ref())
				}
				continue
			}
		}
		if wanted && time.Since(w.since) < roomWait && outlook.promises(rec.Spec.Size(), w.since) {
			// What goes idle next is for this one.
			inTurn = false
		} else {
			c.line.dismiss(w, c.tryWake(w.sandbox))
		}
	}
	return true
}

func (c *Controller) parkForRoom(idle idler, forWhom string) {
	if c.parkIdle(idle, "to make room for "+forWhom) != nil {
		idle.sandbox.mu.Lock()
		defer idle.sandbox.mu.Unlock()
		// This matters only if the park fails, and so leaves the run.
		idle.run.sparedUntil = time.Now().Add(lastBackOff)
	}
}

// outlook is the room that a node has, or can get by parking.
type outlook struct {
	// free includes what parks and removals that are under way will free.
	free api.Resources
	// idle can be parked now. The longest idle is first.
	idle []idler
	// later have an idle TTL, but have not been quiet for long enough.
	later []prospect
}

type prospect struct {
	size            api.Resources
	started, active time.Time
}

// holders lists the sandboxes that have a reservation, as all that run do.
func (c *Controller) holders() (found []*sandbox) {
	for _, id := range c.ledger.Holders() {
		if sb, err := c.sandboxes.find(id); err == nil {
			found = append(found, sb)
		}
	}
	return found
}

func (c *Controller) lookForRoom() (o outlook) {
	now := time.Now()
	for _, sb := range c.holders() {
		o.add(sb, now)
	}
	// No guest is asked, since all wakes by request would wait for its answer.
	o.idle = slices.DeleteFunc(o.idle, func(idle idler) bool { return c.journal.KeptAwake(idle.sandbox.id) })
	slices.SortFunc(o.idle, func(a, b idler) int { return a.since.Compare(b.since) })
	// Read last, so that a park that ends meanwhile is not missed. One that is counted twice has the line served again.
	o.free = capacity.Sum(o.free, c.ledger.Free())
	return o
}

func (o *outlook) add(sb *sandbox, now time.Time) {
	sb.mu.Lock()
	defer sb.mu.Unlock()
	size, r := sb.rec.Spec.Size(), sb.run
	idle, isIdle := sb.idleLocked(0)
	switch {
	case sb.op != nil && (sb.op.kind == api.OperationPark || sb.op.kind == api.OperationRemove):
		o.free = capacity.Sum(o.free, size)
	case sb.rec.idleTTL() == 0, r != nil && now.Before(r.sparedUntil):
	case r == nil:
		o.later = append(o.later, prospect{size, now, now})
	case !isIdle:
		o.later = append(o.later, prospect{size, r.since, now})
	case now.Sub(idle.since) < minQuiet:
		o.later = append(o.later, prospect{size, r.since, idle.since})
	default:
		o.idle = append(o.idle, idle)
	}
}

// claim takes room for one sandbox, and returns those that must park for it. It takes
// nothing if all of them together would not be enough.
func (o *outlook) claim(rec *record) (chosen []idler, ok bool) {
	need, room, count := rec.Spec.Size(), o.free, 0
	for ; !capacity.Covers(room, need); count++ {
		if count == len(o.idle) {
			return nil, false
		}
		room = capacity.Sum(room, o.idle[count].size)
	}
	chosen, o.idle, o.free = o.idle[:count], o.idle[count:], capacity.Difference(room, need)
	if now := time.Now(); rec.idleTTL() > 0 {
		o.later = append(o.later, prospect{need, now, now})
	}
	return chosen, true
}

// promises reports whether enough is likely to be free for callers who came at that time.
func (o *outlook) promises(need api.Resources, came time.Time) bool {
	room := o.free
	for _, idle := range o.idle {
		room = capacity.Sum(room, idle.size)
	}
	for _, p := range o.later {
		if min(p.active.Sub(came), p.active.Sub(p.started)) < busyTime {
			room = capacity.Sum(room, p.size)
		}
	}
	return capacity.Covers(room, need)
}
