package controller

import (
	"context"
	"errors"
	"io/fs"
	"time"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/controller/history"
)

// Wake starts a parked or failed sandbox. It parks no other to make room.
func (c *Controller) Wake(ctx context.Context, ref string, request api.WakeRequest, key string) (api.Operation, error) {
	return c.acceptOn(ctx, ref, history.NewCall(key, api.OperationWake, ref, request), func(sb *sandbox) (string, error) {
		switch stale := sb.staleLocked(); {
		case sb.run != nil && stale && request.RedeliverSecrets:
			return c.restartLocked(sb).id, nil
		case sb.run != nil:
			return c.nothingToDoLocked(sb, api.OperationWake, &sb.rec.WakeID), nil
		case stale && !request.RedeliverSecrets:
			return "", errStale(&sb.rec)
		}
		return c.wakeLocked(sb, "")
	})
}

// wakeLocked starts to wake a sandbox with no guest and no operation. It waits for
// no commit: the driver marks the memory image as spent, and start-up goes by that.
func (c *Controller) wakeLocked(sb *sandbox, cause string) (operationID string, err error) {
	if err := sb.checkOverdraftLocked(); err != nil {
		return "", err
	}
	if err := c.ledger.Reserve(sb.id, sb.rec.Spec.Size()); err != nil {
		return "", err
	}
	op, stale := c.operations.beginLocked(sb, api.OperationWake, cause), sb.staleLocked()
	_ = op.moveLocked(waking)
	c.operations.run(op, func(ctx context.Context, op *operation) error {
		if stale {
			if err := c.dropMemory(sb); err != nil {
				return c.failWake(op, err)
			}
		}
		return c.wake(ctx, op)
	})
	return op.id, nil
}

// wake settles a WAKING sandbox.
func (c *Controller) wake(ctx context.Context, op *operation) error {
	sb := op.sandbox
	rec := sb.record()
	instance, started, err := c.machines.connect(ctx, sb, &rec)
	// Only a wake that a user asked for has someone to tell that it is done.
	ahead := op.cause != "" && started.Depth != api.DepthCold && rec.Spec.Hooks.OnWake == nil
	if err == nil && !ahead {
		err = c.machines.ready(ctx, sb, instance, &rec)
	}
	if err != nil {
		return c.failWake(op, err)
	}
	c.machines.hook(ctx, sb, instance.Guest(), "on_wake", rec.Spec.Hooks.OnWake)
	op.state.Wake = started.Depth
	c.metrics.wakes.WithLabelValues(string(started.Depth)).Observe(time.Since(op.state.StartedAt).Seconds())

	sb.mu.Lock()
	defer sb.mu.Unlock()
	sb.wakes++
	// An upgrade that fails ends with a wake too, and must not be the answer to the next.
	if sb.rec.LastWake = started.Depth; op.kind == api.OperationWake {
		sb.rec.WakeID = op.id
	}
	sb.explainStartLocked(started)
	c.machines.serveLocked(sb, instance)
	if ahead {
		c.machines.resumeAheadLocked(sb)
	}
	return op.settleLocked(running)
}

// explainStartLocked says why a start was cold, if it should not have been.
func (sb *sandbox) explainStartLocked(started Started) {
	if sb.rec.Reason = ""; started.ColdReason != "" {
		sb.rec.Reason = plain("it booted cold: " + started.ColdReason)
		sb.tellLocked(api.Event{Kind: api.EventWarning, Message: sb.rec.Reason})
	}
}

// failWake settles a WAKING sandbox that did not start. One that still has its
// memory image is parked again, since the cause may pass.
func (c *Controller) failWake(op *operation, err error) error {
	sb := op.sandbox
	stored, statErr := c.driver.Stat(sb.record().Disk)
	if errors.Is(statErr, fs.ErrNotExist) {
		err = errors.New("it has no disk to boot from, and can only be removed")
	}
	problem := problemOf(err, api.CodeBootFailed)
	sb.mu.Lock()
	defer sb.mu.Unlock()
	defer op.letGoLocked()
	sb.failedWakes++
	if stored.HasMemory {
		sb.backOffLocked()
		_ = sb.moveLocked(parked, "it could not be woken: "+problem.Detail)
	} else {
		sb.failLocked(problem.Detail)
	}
	return problem
}
