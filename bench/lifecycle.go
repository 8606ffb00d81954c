package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/rouse-vm/rouse/api"
)

// wake times a parked sandbox to its response. Through REST or the CLI, that is
// the call and then a request.
func wake(w workload, depth api.Depth, via door) setUp {
	return func(ctx context.Context, r *rig) (ours, baseline sample, err error) {
		var args []string
		if depth == api.DepthMemory {
			args = []string{"--warm-cache", "0"}
		}
		id, plain, err := r.startBoth(ctx, w, args...)
		if err != nil {
			return nil, nil, err
		}
		call := map[door]func() error{
			byURL:  func() error { return nil },
			byREST: func() error { return r.done(r.Client.Wake(ctx, id, api.WakeRequest{}, "")) },
			byCLI:  func() error { return succeed(r.Command(ctx, "wake", id)) },
		}[via]
		ours = func() (time.Duration, error) {
			if err := r.done(r.Client.Park(ctx, id, api.ParkRequest{NoMemory: depth == api.DepthCold}, "")); err != nil {
				return 0, err
			}
			took, err := timed(call, r.visit(ctx, id, "/"))
			sandbox, getErr := r.Client.Get(ctx, id)
			if err = errors.Join(err, getErr); err == nil && sandbox.LastWake != depth {
				err = fmt.Errorf("the wake was %s: %s", sandbox.LastWake, sandbox.Reason)
			}
			return took, err
		}
		if depth == api.DepthCold {
			return ours, timeBoots(ctx, plain), nil
		}
		return ours, plain.timeRestore(ctx), nil
	}
}

// change is the request that a guest serves between two saves.
func change(w workload) string {
	if w.memory > api.GiB {
		return "/touch?mib=16"
	}
	return "/count"
}

func park(w workload) setUp {
	return func(ctx context.Context, r *rig) (ours, baseline sample, err error) {
		id, plain, err := r.startBoth(ctx, w)
		if err != nil {
			return nil, nil, err
		}
		return func() (time.Duration, error) {
			if err := r.visit(ctx, id, change(w))(); err != nil {
				return 0, err
			}
			return timed(func() error { return r.done(r.Client.Park(ctx, id, api.ParkRequest{}, "")) })
		}, plain.timeSave(ctx, change(w)), nil
	}
}

// snapshot times a snapshot of disk and memory.
func snapshot(w workload) setUp {
	return func(ctx context.Context, r *rig) (ours, baseline sample, err error) {
		id, plain, err := r.startBoth(ctx, w)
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
			args := []string{"new", "--name", request.Name, "--image", imageName, "--memory", w.memory.String(), "--port", strconv.Itoa(int(w.port)), "--"}
			call = func() error { return succeed(r.Command(ctx, append(args, w.command...)...)) }
		}
		plain, err := r.newPlainGuest(ctx)
		return func() (time.Duration, error) {
			took, err := timed(call, r.visit(ctx, request.Name, "/"))
			return took, errors.Join(err, r.done(r.Client.Remove(ctx, request.Name, "")))
		}, timeBoots(ctx, plain), err
	}
}

// fork times a running sandbox's fork to the last child's first response.
func fork(w workload, children int) setUp {
	return func(ctx context.Context, r *rig) (ours, baseline sample, err error) {
		id, plain, err := r.startBoth(ctx, w)
		guests := []*plainGuest{plain}
		for err == nil && len(guests) < children {
			plain, err = r.newPlainGuest(ctx)
			guests = append(guests, plain)
		}
		return func() (time.Duration, error) {
			var op api.Operation
			took, err := timed(func() (err error) {
				op, err = r.Await(r.Client.Fork(ctx, id, api.ForkRequest{Count: children}, ""))
				return err
			}, func() error {
				return each(op.Children, func(child api.Child) error { return r.visit(ctx, child.SandboxID, "/")() })
			})
			return took, errors.Join(err, each(op.Children, func(child api.Child) error {
				return r.done(r.Client.Remove(ctx, child.SandboxID, ""))
			}))
		}, timeBoots(ctx, guests...), err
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
