package controller

import (
	"cmp"
	"context"
	"errors"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/controller/history"
	"github.com/rouse-vm/rouse/controller/spec"
)

// maxCopies is how many children's disks one fork copies at a time.
const maxCopies = 4

// Fork starts copies of a running or parked sandbox. It succeeds if any child does.
func (c *Controller) Fork(ctx context.Context, ref string, request api.ForkRequest, key string) (api.Operation, error) {
	names, err := spec.ChildNames(request)
	if err != nil {
		return api.Operation{}, err
	}
	return c.acceptOn(ctx, ref, history.NewCall(key, api.OperationFork, ref, request), func(sb *sandbox) (string, error) {
		if err := errHoldsSecrets(&sb.rec, "forked"); err != nil {
			return "", err
		}
		for _, name := range names {
			// Its own name is looked up here, since the registry would lock it again.
			if name != "" && name == sb.rec.Name {
				return "", errNameTaken(name)
			}
			if err := cmp.Or(c.sandboxes.checkFree(name), c.checkClaimed(name)); err != nil {
				return "", err
			}
		}
		return c.forkLocked(sb, names).id, nil
	})
}

func (c *Controller) forkLocked(sb *sandbox, names []string) *operation {
	op, r := c.operations.beginLocked(sb, api.OperationFork, ""), sb.run
	var children []*operation
	for _, name := range names {
		outcome := api.Child{Name: name, Status: api.OperationRunning}
		if child, err := c.enrol(sb.rec.offspring(name), api.OperationCreate); err != nil {
			outcome.Status, outcome.Error = api.OperationFailed, problemOf(err, api.CodeInternal)
		} else {
			outcome.SandboxID, outcome.OperationID = child.sandbox.id, child.id
			children = append(children, child)
		}
		op.state.Children = append(op.state.Children, outcome)
	}
	op.save()
	if len(children) == 0 {
		c.operations.run(op, func(context.Context, *operation) error { return op.state.Children[0].Error })
		return op
	}
	back := sb.rec.Status
	_ = op.moveLocked(forking)
	c.operations.run(op, func(ctx context.Context, op *operation) error {
		failures := c.copyForChildren(ctx, sb, r, children)
		var group sync.WaitGroup
		for i, child := range children {
			group.Go(func() { c.operations.end(child, c.startCopy(ctx, child, failures[i], true)) })
		}
		group.Wait()
		// If the parent has died meanwhile it stays FAILED, and its children are none the worse.
		_ = op.settle(back)
		return gather(&op.state, children)
	})
	return op
}

// copyForChildren gives each child the parent's state, or an error. A running
// parent is captured once, for the first child, and the others copy that.
func (c *Controller) copyForChildren(ctx context.Context, sb *sandbox, r *run, children []*operation) []error {
	failures := make([]error, len(children))
	from, journalKey, done := sb.record().Disk, sb.id, 0
	err := c.db.Flush(ctx)
	if err == nil && r != nil {
		first := children[0].sandbox.id
		from, journalKey, done = Key(first), first, 1
		err = c.machines.capture(ctx, sb, r, from)
	}
	var group errgroup.Group
	group.SetLimit(maxCopies)
	for i, child := range children {
		if failures[i] = err; err == nil && i >= done {
			group.Go(func() error {
				_, failures[i] = c.machines.copyStored(ctx, from, journalKey, Key(child.sandbox.id), true)
				return nil
			})
		}
	}
	_ = group.Wait()
	return failures
}

// startCopy settles a CREATING sandbox whose state was copied, or was not for the
// reason given. One that fails keeps no files: its source has all that it had.
func (c *Controller) startCopy(ctx context.Context, op *operation, copyErr error, isFork bool) error {
	if copyErr != nil {
		return op.fail(copyErr, api.CodeInternal)
	}
	sb := op.sandbox
	rec := sb.record()
	instance, started, err := c.machines.start(ctx, sb, &rec)
	if err != nil {
		return op.fail(errors.Join(err, c.discard(rec.Disk, sb.id)), api.CodeBootFailed)
	}
	// Restored processes need to hear of their new identity as much as forked ones.
	if isFork || started.Depth != api.DepthCold {
		c.machines.hook(ctx, sb, instance.Guest(), "on_fork", rec.Spec.Hooks.OnFork)
	}
	op.state.Wake = started.Depth
	sb.mu.Lock()
	defer sb.mu.Unlock()
	sb.explainStartLocked(started)
	c.machines.serveLocked(sb, instance)
	return op.settleLocked(running)
}

// gather puts the outcomes of children that have ended in their fork, and returns the fork's own.
func gather(fork *api.Operation, children []*operation) error {
	for _, child := range children {
		noteOutcome(fork, child.state)
	}
	return forkOutcome(fork)
}

func noteOutcome(fork *api.Operation, child api.Operation) {
	for i := range fork.Children {
		if outcome := &fork.Children[i]; outcome.OperationID == child.ID {
			outcome.Status, outcome.Error = child.Status, child.Error
		}
	}
}

func forkOutcome(fork *api.Operation) error {
	var first *api.Error
	for _, child := range fork.Children {
		if child.Status == api.OperationSucceeded {
			return nil
		}
		first = cmp.Or(first, child.Error)
	}
	return cmp.Or(first, errRestarted)
}
