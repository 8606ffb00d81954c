// Package space keeps a reserve of free space on the disk of a data folder.
//
// The reserve is for what cannot be refused or put off: the database, the writes of running
// guests, and parks. Work is watched while it writes, and not judged by an estimate, since
// what a copy takes depends on the file system and on what else writes meanwhile.
package space

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rouse-vm/rouse/api"
)

// Default is the reserve that roused keeps unless it is told otherwise.
const Default = 2 * api.GiB

// lookInterval is how often free space is read while work writes.
const lookInterval = 20 * time.Millisecond

// Reserve is that much free space at a folder. One of no size refuses nothing.
type Reserve struct {
	Dir  string
	Size api.Size
}

// Free is the space that an ordinary user can still take.
func (r Reserve) Free() (api.Size, error) {
	var stat unix.Statfs_t
	err := unix.Statfs(r.Dir, &stat)
	return api.Size(stat.Bavail) * api.Size(stat.Frsize), err
}

// Check returns a diskFull error if less than the reserve is free.
func (r Reserve) Check() error {
	return r.check(r.Size, "remove sandboxes, snapshots or images")
}

// Spend runs work that must leave the reserve alone. It does not start, or its context is
// ended, when less than that is free.
func (r Reserve) Spend(ctx context.Context, work func(context.Context) error) error {
	return r.watch(ctx, r.Check, work)
}

// Draw is Spend for a park, which may use all but a quarter of the reserve.
func (r Reserve) Draw(ctx context.Context, work func(context.Context) error) error {
	return r.watch(ctx, func() error {
		return r.check(r.Size/4, "park without memory, or remove sandboxes, snapshots or images")
	}, work)
}

func (r Reserve) check(floor api.Size, advice string) error {
	if floor == 0 {
		return nil
	}
	free, err := r.Free()
	if err == nil && free < floor {
		return api.Errorf(api.CodeDiskFull, "the server's disk has %s free, and this must leave %s (roused --disk-reserve): %s", free/api.MiB*api.MiB, floor, advice)
	}
	return err
}

func (r Reserve) watch(ctx context.Context, check func() error, work func(context.Context) error) error {
	if r.Size == 0 {
		return work(ctx)
	}
	if err := check(); err != nil {
		return err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	go func() {
		for ticks := time.Tick(lookInterval); ; {
			select {
			case <-ticks:
				if err := check(); err != nil {
					cancel(err)
				}
			case <-ctx.Done():
				return
			}
		}
	}()
	err := work(ctx)
	if err == nil {
		return nil
	}
	if full, ok := errors.AsType[*api.Error](context.Cause(ctx)); ok {
		return full
	}
	// The last write can fail before the next look, and another process reports only its text.
	if full := check(); full != nil && api.CodeOf(err) == "" {
		return full
	}
	return err
}
