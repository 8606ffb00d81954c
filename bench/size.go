package main

import (
	"context"
	"errors"
	"io/fs"
	"path/filepath"
	"syscall"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/internal/testbed"
)

// survey is a method that takes its own samples.
type survey func(ctx context.Context, r *rig, samples int) (result, error)

func (s survey) measure(ctx context.Context, r *rig, samples int) (result, error) {
	return s(ctx, r, samples)
}

// parkedSize is what the sandboxes' folder grows by when one more is created, answers a
// request and is parked, disk and all. The baseline is the saved memory alone.
func parkedSize(w workload) survey {
	return func(ctx context.Context, r *rig, samples int) (result, error) {
		// The first sandbox pays for the template.
		id, plain, err := r.startBoth(ctx, w)
		if err != nil {
			return result{}, err
		}
		if err := r.park(ctx, id); err != nil {
			return result{}, err
		}
		used := func() (int64, error) {
			awaitQuiet()
			return diskUsed(filepath.Join(r.Data, "sandboxes"))
		}
		sizes, err := alternate(ctx, samples, func() (int64, error) {
			before, beforeErr := used()
			id, err := r.launch(ctx)
			if err := errors.Join(beforeErr, err); err != nil {
				return 0, err
			}
			err = errors.Join(r.visit(ctx, id, "/")(), r.park(ctx, id))
			after, afterErr := used()
			return after - before, errors.Join(err, afterErr)
		}, func() (int64, error) {
			if err := errors.Join(plain.visit(ctx, "/")(), plain.shelve(ctx)); err != nil {
				return 0, err
			}
			size, err := diskUsed(plain.path("saved"))
			return size, errors.Join(err, plain.restore(ctx))
		})
		if err != nil {
			return result{}, err
		}
		return compare("MB", sizes[0], sizes[1], megabytes), plain.visit(ctx, "/")()
	}
}

// diskUsed counts the blocks under a path, and those of a file with many links once.
func diskUsed(root string) (sum int64, err error) {
	seen := map[uint64]bool{}
	err = filepath.Walk(root, func(_ string, info fs.FileInfo, err error) error {
		if err != nil {
			return err
		}
		if stat := info.Sys().(*syscall.Stat_t); !seen[stat.Ino] {
			seen[stat.Ino], sum = true, sum+512*stat.Blocks
		}
		return nil
	})
	return sum, err
}

// idleMemory is the host's memory for one more guest that has answered a request and is
// left running. Pages that guests share count once.
func idleMemory(w workload) survey {
	return func(ctx context.Context, r *rig, samples int) (result, error) {
		if err := r.start(ctx, w); err != nil {
			return result{}, err
		}
		// The first sandboxes pay for the template and the spare VMMs.
		const unsettled = 3
		var ourLast, theirLast api.Size
		var guests []*plainGuest
		sizes, err := alternate(ctx, unsettled+samples, func() (int64, error) {
			id, err := r.launch(ctx)
			if err = errors.Join(err, r.visit(ctx, id, "/")()); err != nil {
				return 0, err
			}
			return growth(&ourLast, r.PID())
		}, func() (int64, error) {
			plain, err := r.newPlainGuest(ctx)
			if err != nil {
				return 0, err
			}
			if err := errors.Join(plain.launch(ctx), plain.visit(ctx, "/")()); err != nil {
				return 0, err
			}
			guests = append(guests, plain)
			var pids []int
			for _, p := range guests {
				pids = append(pids, p.process.Process.Pid)
			}
			return growth(&theirLast, pids...)
		})
		if err != nil {
			return result{}, err
		}
		return compare("MB", sizes[0][unsettled:], sizes[1][unsettled:], megabytes), nil
	}
}

// growth is how much more memory some trees of processes hold than last, which it updates.
func growth(last *api.Size, pids ...int) (int64, error) {
	awaitQuiet()
	before := *last
	*last = 0
	for _, pid := range pids {
		footprint, err := testbed.FootprintOf(pid)
		if err != nil {
			return 0, err
		}
		*last += footprint.Memory
	}
	return int64(*last - before), nil
}
