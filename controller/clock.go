package controller

import (
	"errors"
	"slices"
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

// startWhatIsDue goes by the records and the wall clock alone. A sandbox that is
// busy is found again the next time.
func (c *Controller) startWhatIsDue() {
	now := time.Now()
	for _, sb := range c.sandboxes.all() {
		sb.mu.Lock()
		if sb.op == nil && sb.rec.Status != terminated {
			c.startIfDueLocked(sb, now)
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
