package controller

import (
	"context"
	"fmt"

	"github.com/rouse-vm/rouse/api"
)

// redeliverLocked rids a stale sandbox with no operation of its old secrets. One
// that is parked stays so, and gets the new ones when it is next needed.
func (c *Controller) redeliverLocked(sb *sandbox) *operation {
	if sb.run != nil {
		return c.restartLocked(sb)
	}
	op := c.operations.beginLocked(sb, api.OperationPark, "")
	c.operations.run(op, func(context.Context, *operation) error { return c.dropMemory(sb) })
	return op
}

// restartLocked starts to shut a running sandbox down and boot it cold. Its
// requests are held throughout, and its reservation is kept.
func (c *Controller) restartLocked(sb *sandbox) *operation {
	op, r := c.operations.beginLocked(sb, api.OperationWake, ""), sb.run
	_ = op.moveLocked(parking)
	c.operations.run(op, func(ctx context.Context, op *operation) error {
		if err := c.cycle(ctx, op, r); err != nil {
			return err
		}
		return c.wake(ctx, op)
	})
	return op
}

// cycle takes a PARKING sandbox through a shutdown to WAKING.
func (c *Controller) cycle(ctx context.Context, op *operation, r *run) error {
	if err := c.shutDown(ctx, op, r); err != nil {
		return err
	}
	if err := op.move(parked); err != nil {
		return err
	}
	return op.move(waking)
}

// dropMemory deletes the memory image of a stopped sandbox, and the secrets in it.
func (c *Controller) dropMemory(sb *sandbox) error {
	if err := c.driver.DropMemory(sb.record().Disk); err != nil {
		return fmt.Errorf("delete the memory image: %w", err)
	}
	sb.endProcesses()
	sb.edit(func(rec *record) { rec.HasMemory = false })
	sb.tell(api.Event{Kind: api.EventUpdated, Message: "deleted the memory image, which held stale secrets"})
	return nil
}
