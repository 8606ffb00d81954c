package controller

import (
	"context"
	"time"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/controller/history"
)

// yieldLimit is how long a user's request waits for an operation that Rouse began
// by itself. Users cannot foresee those, so they should not be refused for them.
const yieldLimit = 30 * time.Second

// Operation reads an operation, after waiting that long for it to end. What it
// reports is durable.
func (c *Controller) Operation(ctx context.Context, id string, wait time.Duration) (api.Operation, error) {
	c.operations.await(ctx, id, wait)
	op, err := c.history.Operation(id)
	// The work goes on whether or not it can be recorded, and the store logs why not.
	_ = c.db.Flush(ctx)
	return op, err
}

// accept calls start, which returns the ID of an operation, unless the call repeats an earlier one.
func (c *Controller) accept(ctx context.Context, call history.Call, start func() (string, error)) (api.Operation, error) {
	var id string
	err := c.inOrder(func() error {
		earlier, found, err := c.history.Earlier(call)
		if id = earlier.ID; found || err != nil {
			return err
		}
		if id, err = start(); err == nil {
			c.history.Remember(call, id)
		}
		return err
	})
	if err != nil {
		return api.Operation{}, err
	}
	return c.Operation(ctx, id, 0)
}

// acceptOn is accept for a sandbox that exists. It calls start with the sandbox
// locked, and only if an operation of that kind may start.
func (c *Controller) acceptOn(ctx context.Context, ref string, call history.Call, start func(*sandbox) (string, error)) (api.Operation, error) {
	giveUp := time.After(yieldLimit)
	for {
		var automatic <-chan struct{}
		op, err := c.accept(ctx, call, func() (string, error) {
			sb, err := c.sandboxes.find(ref)
			if err != nil {
				return "", err
			}
			sb.mu.Lock()
			defer sb.mu.Unlock()
			if sb.op != nil && sb.op.cause != "" {
				automatic = sb.op.done
			}
			if err := sb.mayStartLocked(call.Kind); err != nil {
				return "", err
			}
			return start(sb)
		})
		if automatic == nil {
			return op, err
		}
		select {
		case <-automatic:
		case <-giveUp:
			return op, err
		case <-ctx.Done():
			return op, err
		}
	}
}

// nothingToDoLocked answers a park of a parked sandbox or a wake of a running one
// with the last of its kind. If there is none, it makes one that has ended.
func (c *Controller) nothingToDoLocked(sb *sandbox, kind api.OperationKind, last *string) string {
	if _, err := c.history.Operation(*last); err != nil {
		now := time.Now().UTC()
		*last = history.NewOperationID()
		c.db.Write(history.Changes(api.Operation{
			ID: *last, Kind: kind, Status: api.OperationSucceeded, SandboxID: sb.id, StartedAt: now, EndedAt: now,
		})...)
		sb.saveLocked()
	}
	return *last
}
