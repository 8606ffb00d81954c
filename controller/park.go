package controller

import (
	"context"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/controller/history"
)

// Park stops a sandbox and frees its reservation.
func (c *Controller) Park(ctx context.Context, ref string, request api.ParkRequest, key string) (api.Operation, error) {
	return c.acceptOn(ctx, ref, history.NewCall(key, api.OperationPark, ref, request), func(sb *sandbox) (string, error) {
		if sb.rec.Status == parked {
			return c.nothingToDoLocked(sb, api.OperationPark, &sb.rec.ParkID), nil
		}
		return c.parkLocked(sb, !request.NoMemory, "").id, nil
	})
}

// parkLocked closes the gate of a running sandbox with no operation, and starts to park it.
func (c *Controller) parkLocked(sb *sandbox, withMemory bool, cause string) *operation {
	op, r := c.operations.beginLocked(sb, api.OperationPark, cause), sb.run
	_ = op.moveLocked(parking)
	c.operations.run(op, func(ctx context.Context, op *operation) error {
		if withMemory {
			return c.park(ctx, op, r)
		}
		if err := c.shutDown(ctx, op, r); err != nil {
			return err
		}
		return settleParked(op, false)
	})
	return op
}

func (c *Controller) park(ctx context.Context, op *operation, r *run) error {
	sb := op.sandbox
	err := c.space.Draw(ctx, func(ctx context.Context) error {
		c.machines.quiesce(ctx, sb, r)
		return c.machines.save(ctx, sb, r)
	})
	if err == nil {
		return settleParked(op, true)
	}
	sb.warn("it could not be parked: " + err.Error())
	sb.mu.Lock()
	defer sb.mu.Unlock()
	sb.postponeLocked(lastBackOff)
	_ = op.settleLocked(running)
	return err
}

// shutDown leaves a PARKING sandbox with no guest and no memory image, and keeps its reservation.
func (c *Controller) shutDown(ctx context.Context, op *operation, r *run) error {
	sb := op.sandbox
	c.machines.quiesce(ctx, sb, r)
	c.machines.markHalting(ctx, sb)
	if err := c.machines.halt(ctx, sb, r.instance); err != nil {
		return op.fail(err, api.CodeInternal)
	}
	sb.mu.Lock()
	defer sb.mu.Unlock()
	sb.rec.Halting = false
	sb.detachLocked()
	sb.saveLocked()
	return nil
}

func settleParked(op *operation, hasMemory bool) error {
	sb := op.sandbox
	sb.mu.Lock()
	defer sb.mu.Unlock()
	if sb.rec.Status == parking {
		sb.rec.HasMemory, sb.rec.ParkID, sb.failures = hasMemory, op.id, 0
		sb.detachLocked()
	}
	return op.settleLocked(parked)
}
