package controller

import (
	"context"
	"errors"
	"fmt"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/controller/history"
)

// Remove stops a sandbox, and deletes its disk, memory image, logs and snapshots.
func (c *Controller) Remove(ctx context.Context, ref, key string) (api.Operation, error) {
	return c.acceptOn(ctx, ref, history.NewCall(key, api.OperationRemove, ref, struct{}{}), func(sb *sandbox) (string, error) {
		return c.removeLocked(sb, "").id, nil
	})
}

// removeLocked starts to remove a sandbox with no operation. Its ports stop answering at once.
func (c *Controller) removeLocked(sb *sandbox, cause string) *operation {
	op := c.operations.beginLocked(sb, api.OperationRemove, cause)
	sb.rec.Removing = true
	c.keys.RevokeSandbox(sb.id)
	sb.rerouteLocked()
	sb.detachLocked()
	sb.saveLocked()
	sb.announceLocked()
	c.operations.run(op, c.remove)
	return op
}

func (c *Controller) remove(ctx context.Context, op *operation) (err error) {
	sb := op.sandbox
	// On a full disk the mark cannot be written, and a removal is the cure.
	_ = c.db.Flush(ctx)
	op.state.SnapshotsRemoved, err = c.erase(ctx, sb)
	if err != nil {
		return op.fail(err, api.CodeInternal)
	}
	sb.mu.Lock()
	defer sb.mu.Unlock()
	defer op.letGoLocked()
	return c.terminateLocked(sb, op.cause)
}

// erase deletes a sandbox's files, and returns how many snapshots it had.
func (c *Controller) erase(ctx context.Context, sb *sandbox) (snapshots int, err error) {
	err = c.discard(sb.record().Disk, sb.id)
	all := c.snapshots.of(sb.id)
	if err = errors.Join(err, c.snapshots.remove(ctx, all...)); err != nil {
		return 0, fmt.Errorf("its removal could not clean up: %w", err)
	}
	return len(all), nil
}

func (c *Controller) terminateLocked(sb *sandbox, why string) error {
	rec := &sb.rec
	rec.Reason, rec.Removing, rec.HasMemory, rec.Delivered, rec.HostKey.Seed = why, false, false, nil, nil
	c.network.Remove(sb.id)
	c.addresses.Claim(sb.id, nil)
	c.addresses.Release(rec.Address)
	_ = c.publish(sb.id, nil) // only a new address can fail
	defer c.sandboxes.version.Add(1)
	return sb.moveLocked(terminated, why)
}
