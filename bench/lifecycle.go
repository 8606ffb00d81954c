package main

import (
	"context"
	"errors"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/rouse-vm/rouse/api"
)

// change is the request that a guest serves between two saves.
func change(w workload) string {
	if w.memory > api.GiB {
		return "/touch?mib=16"
	}
	return "/count"
}

// park times a park after a wake.
func park(w workload) setUp {
	return func(ctx context.Context, r *rig) (ours, baseline sample, err error) {
		id, plain, err := r.startKept(ctx, w)
		if err != nil {
			return nil, nil, err
		}
		return func() (time.Duration, error) {
			if err := r.visit(ctx, id, change(w))(); err != nil {
				return 0, err
			}
			return timed(func() error { return r.park(ctx, id) })
		}, plain.timeSave(ctx, change(w)), nil
	}
}

// snapshot times a snapshot of disk and memory.
func snapshot(w workload) setUp {
	return func(ctx context.Context, r *rig) (ours, baseline sample, err error) {
		id, plain, err := r.startKept(ctx, w)
		if err != nil {
			return nil, nil, err
		}
		return func() (time.Duration, error) {
			if err := r.visit(ctx, id, change(w))(); err != nil {
				return 0, err
			}
			var op api.Operation
			took, err := timed(func() (err error) {
				op, err = r.Await(r.Client.Snapshot(ctx, id, api.SnapshotRequest{Name: "bench", WithMemory: true}, ""))
				return err
			})
			return took, errors.Join(err, r.Client.RemoveSnapshot(ctx, op.SnapshotID))
		}, plain.timeSave(ctx, change(w)), nil
	}
}

// create times a new sandbox to its first response.
func create(w workload, via door) setUp {
	return func(ctx context.Context, r *rig) (ours, baseline sample, err error) {
		if err := r.start(ctx, w); err != nil {
			return nil, nil, err
		}
		request := r.request()
		request.Name = "new"
		call := func() error { return r.done(r.Client.Create(ctx, request, "")) }
		if via == byCLI {
			args := []string{"new", "--name", request.Name, "--image", w.imageName(), "--memory", w.memory.String(), "--port", strconv.Itoa(int(w.port)), "--"}
			call = func() error { return succeed(r.Command(ctx, append(args, w.command...)...)) }
		}
		plain, err := r.newPlainGuest(ctx)
		return func() (time.Duration, error) {
			took, err := timedTo(r.fetch(ctx, request.Name, "/"), call)
			return took, errors.Join(err, r.done(r.Client.Remove(ctx, request.Name, "")))
		}, timeBoots(ctx, plain), err
	}
}

// fork times a running sandbox's fork to the child's first response.
func fork(w workload) setUp {
	return func(ctx context.Context, r *rig) (ours, baseline sample, err error) {
		id, plain, err := r.startWithoutBoot(ctx, w)
		return func() (time.Duration, error) {
			if err := r.visit(ctx, id, change(w))(); err != nil {
				return 0, err
			}
			var op api.Operation
			took, err := timedTo(r.fetch(ctx, "child", "/"), func() (err error) {
				op, err = r.Await(r.Client.Fork(ctx, id, api.ForkRequest{Names: []string{"child"}}, ""))
				return err
			})
			return took, errors.Join(err, r.removeChildren(ctx, op))
		}, timeBoots(ctx, plain), err
	}
}

func (r *rig) removeChildren(ctx context.Context, fork api.Operation) error {
	return each(fork.Children, func(child api.Child) error { return r.done(r.Client.Remove(ctx, child.SandboxID, "")) })
}

// forkPause is the pause as the source's clients feel it: the slowest of the requests
// that one of them sends, 2 ms apart, for as long as a fork lasts.
func forkPause(w workload) setUp {
	return func(ctx context.Context, r *rig) (ours, baseline sample, err error) {
		id, plain, err := r.startKept(ctx, w)
		return func() (slowest time.Duration, err error) {
			var op api.Operation
			forked := make(chan error, 1)
			awaitQuiet()
			go func() {
				var err error
				op, err = r.Await(r.Client.Fork(ctx, id, api.ForkRequest{Count: 1}, ""))
				forked <- err
			}()
			for err == nil && len(forked) == 0 {
				start := time.Now()
				var answered time.Time
				answered, err = r.fetch(ctx, id, change(w))()
				slowest = max(slowest, answered.Sub(start))
				time.Sleep(2 * time.Millisecond)
			}
			err = errors.Join(err, <-forked)
			return slowest, errors.Join(err, r.removeChildren(ctx, op))
		}, plain.timeSave(ctx, change(w)), err
	}
}

// each runs do for all items at once.
func each[T any](items []T, do func(T) error) error {
	var group errgroup.Group
	for _, item := range items {
		group.Go(func() error { return do(item) })
	}
	return group.Wait()
}
