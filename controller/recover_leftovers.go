package controller

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/controller/history"
)

// removeOrphans deletes the files that no record names, and the snapshots that have no files.
func (c *Controller) removeOrphans(ctx context.Context, found map[Key]*Recovered) {
	var err error
	disks, journals := map[Key]bool{}, map[string]bool{}
	for _, sb := range c.sandboxes.all() {
		if rec := sb.record(); rec.Status != terminated {
			disks[rec.Disk], journals[rec.ID] = true, true
		}
	}
	for _, one := range c.snapshots.of("") {
		if found[one.Disk] == nil {
			err = errors.Join(err, c.snapshots.remove(ctx, one))
		}
		disks[one.Disk], journals[one.ID] = true, true
	}
	for key := range found {
		if !disks[key] {
			err = errors.Join(err, c.driver.Remove(key))
		}
	}
	keys, listErr := c.journal.Keys()
	for _, key := range keys {
		if !journals[key] {
			err = errors.Join(err, c.journal.Remove(key))
		}
	}
	if err = errors.Join(err, listErr); err != nil {
		c.log.Warn("cannot delete files that belong to no sandbox", "error", err)
	}
}

// endOperations ends those that a crash cut short, by where their sandboxes stand now.
func (c *Controller) endOperations() error {
	unfinished, err := c.history.Unfinished()
	// Forks go last, since their outcome is their children's.
	slices.SortStableFunc(unfinished, func(a, b api.Operation) int { return len(a.Children) - len(b.Children) })
	for _, op := range unfinished {
		op.Status, op.EndedAt = api.OperationSucceeded, time.Now().UTC()
		if !c.achieved(&op) {
			op.Status, op.Error = api.OperationFailed, errRestarted
		}
		c.db.Write(history.Changes(op)...)
	}
	return err
}

func (c *Controller) achieved(op *api.Operation) bool {
	rec, _ := c.named(op.SandboxID)
	switch op.Kind {
	case api.OperationFork:
		for _, child := range op.Children {
			if outcome, err := c.history.Operation(child.OperationID); err == nil {
				noteOutcome(op, outcome)
			}
		}
		return forkOutcome(op) == nil
	case api.OperationSnapshot, api.OperationUpgrade:
		return op.SnapshotID != ""
	case api.OperationPark:
		return rec.Status == parked
	case api.OperationRemove:
		return rec.Status == terminated
	default:
		return rec.Status == running && (op.Kind != api.OperationWake || !rec.Outdated)
	}
}
