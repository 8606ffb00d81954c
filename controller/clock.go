package controller

import (
	"errors"
	"slices"
	"sync"
	"time"
)

const (
	// dueInterval is how often absolute TTLs and snapshot schedules are looked at.
	dueInterval = 500 * time.Millisecond
	// pruneInterval is how often what is past its retention is deleted.
	pruneInterval = 10 * time.Minute

	// The retention of the records of removed sandboxes.
	keepTerminated = 30 * 24 * time.Hour
	maxTerminated  = 10_000
)

// every calls do now and then at an interval, until the controller stops serving.
func (c *Controller) every(interval time.Duration, do func()) {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for {
		do()
		select {
		case <-ticker.C:
		case <-c.serving.Done():
			return
		}
	}
}

// earliest keeps the earliest of some times. Its zero value is long past.
type earliest struct {
	mu sync.Mutex
	at time.Time
}

// note ignores the zero time.
func (e *earliest) note(at time.Time) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if !at.IsZero() && at.Before(e.at) {
		e.at = at
	}
}

// passed reports whether that time has come. If so it is forgotten, and the others must be noted again.
func (e *earliest) passed(now time.Time) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	if now.Before(e.at) {
		return false
	}
	e.at = now.AddDate(100, 0, 0)
	return true
}

// startWhatIsDue goes by the records and the wall clock alone. A sandbox that is
// busy is found again the next time. Parked ones are looked at only when one has expired.
func (c *Controller) startWhatIsDue() {
	now, due := time.Now(), c.holders
	if c.firstExpiry.passed(now) {
		due = c.sandboxes.all
	}
	for _, sb := range due() {
		sb.mu.Lock()
		if sb.rec.Status != terminated {
			if c.firstExpiry.note(sb.rec.expiresAt()); sb.op == nil {
				c.startIfDueLocked(sb, now)
			}
		}
		sb.mu.Unlock()
	}
}

func (c *Controller) startIfDueLocked(sb *sandbox, now time.Time) {
	expiry, every := sb.rec.expiresAt(), time.Duration(sb.rec.Spec.Schedule.Every)
	switch {
	case !expiry.IsZero() && now.After(expiry):
		// The back-off is for a removal that keeps failing.
		if !now.Before(sb.retryAt) && c.accepting() == nil {
			c.removeLocked(sb, "its TTL of "+sb.rec.Spec.TTL.String()+" ran out")
		}
	case every == 0 || sb.run == nil:
	case sb.nextSnapshot.IsZero():
		sb.nextSnapshot = now.Add(every)
	// Time spent parked counts, or a sandbox that is seldom up for long would never get one.
	case !now.Before(sb.nextSnapshot) && c.accepting() == nil:
		sb.nextSnapshot = now.Add(every)
		draft := draftOwnSnapshot(&sb.rec, "scheduled")
		draft.Scheduled = true
		c.snapshotLocked(sb, draft, "on schedule")
	}
}

func (c *Controller) prune() {
	c.pruneTerminated()
	err := errors.Join(c.history.Prune(c.serving), c.sweepImages(c.serving))
	if err != nil && c.serving.Err() == nil {
		c.log.Warn("cannot delete what is past its retention", "error", err)
	}
}

func (c *Controller) pruneTerminated() {
	var removed []record
	for _, sb := range c.sandboxes.all() {
		if rec := sb.record(); rec.Status == terminated {
			removed = append(removed, rec)
		}
	}
	slices.SortFunc(removed, func(a, b record) int { return b.UpdatedAt.Compare(a.UpdatedAt) })
	for i, rec := range removed {
		if i >= maxTerminated || time.Since(rec.UpdatedAt) > keepTerminated {
			c.sandboxes.forget(rec)
			c.db.Write(records.Delete(rec.ID))
		}
	}
}
