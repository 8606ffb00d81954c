package main

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"github.com/rouse-vm/rouse/api"
)

// noWarmCache makes every wake one from the memory image.
var noWarmCache = []string{"--warm-cache", "0"}

// withoutSpares is a row as it goes when roused has made no VMM ahead.
func withoutSpares(s setUp) setUp {
	return func(ctx context.Context, r *rig) (ours, baseline sample, err error) {
		r.extraFlags = []string{"--spares", "0"}
		return s(ctx, r)
	}
}

func argsFor(depth api.Depth) []string {
	if depth == api.DepthMemory {
		return noWarmCache
	}
	return nil
}

// wake times a parked sandbox to the first byte of its response. Through REST or the
// CLI, that is the call and then a request.
func wake(w workload, depth api.Depth, via door) setUp {
	return func(ctx context.Context, r *rig) (ours, baseline sample, err error) {
		id, plain, err := r.startKept(ctx, w, argsFor(depth)...)
		call := map[door]func() error{
			byURL:  nothing,
			byREST: func() error { return r.done(r.Client.Wake(ctx, id, api.WakeRequest{}, "")) },
			byCLI:  func() error { return succeed(r.Command(ctx, "wake", id)) },
		}[via]
		return r.timeWakes(ctx, depth, nothing, call, id), timeRestores(ctx, nothing, plain), err
	}
}

func nothing() error { return nil }

// wakeDropped is wake with the memory image and the disk of each side out of the page cache.
func wakeDropped(w workload, depth api.Depth) setUp {
	return func(ctx context.Context, r *rig) (ours, baseline sample, err error) {
		id, plain, err := r.startKept(ctx, w, argsFor(depth)...)
		var our, their residency
		r.amend = func(result *result) {
			result.Note = fmt.Sprintf("%.1f%% of the cached pages stayed, and %.1f%% of the baseline's", our.percentLeft(), their.percentLeft())
		}
		dropOurs := func() error {
			awaitQuiet()
			// A paused VMM keeps what it has mapped.
			if err := our.drop(filepath.Join(r.Data, "sandboxes", "states", id)); err != nil || depth == api.DepthWarm {
				return err
			}
			return our.check()
		}
		dropTheirs := func() error { return errors.Join(their.drop(plain.dir), their.check()) }
		return r.timeWakes(ctx, depth, dropOurs, nothing, id), timeRestores(ctx, dropTheirs, plain), err
	}
}

func wakeCold(w workload) setUp {
	return func(ctx context.Context, r *rig) (ours, baseline sample, err error) {
		id, plain, err := r.startWithoutBoot(ctx, w)
		return r.timeWakes(ctx, api.DepthCold, nothing, nothing, id), timeBoots(ctx, plain), err
	}
}

// wakeBeside has the wake from memory of another of our sandboxes, with the same image and port, as its baseline.
func wakeBeside(w, other workload) setUp {
	return func(ctx context.Context, r *rig) (ours, baseline sample, err error) {
		id, _, err := r.startKept(ctx, w, noWarmCache...)
		if err != nil {
			return nil, nil, err
		}
		ours, r.workload = r.timeWakes(ctx, api.DepthMemory, nothing, nothing, id), other
		id, err = r.launch(ctx)
		return ours, r.timeWakes(ctx, api.DepthMemory, nothing, nothing, id), err
	}
}

// wakeBurst wakes more sandboxes at once than there are spare VMMs, and times the last.
func wakeBurst(w workload, count int) setUp {
	return func(ctx context.Context, r *rig) (ours, baseline sample, err error) {
		ids, guests, err := r.startMany(ctx, w, count, noWarmCache...)
		return r.timeWakes(ctx, api.DepthMemory, nothing, nothing, ids...), timeRestores(ctx, nothing, guests...), err
	}
}

// startMany is startBoth for several of each.
func (r *rig) startMany(ctx context.Context, w workload, count int, args ...string) (ids []string, guests []*plainGuest, err error) {
	if err := r.start(ctx, w, args...); err != nil {
		return nil, nil, err
	}
	for range count {
		id, launchErr := r.launch(ctx)
		plain, err := r.newPlainGuest(ctx)
		if err := errors.Join(launchErr, err); err != nil {
			return nil, nil, err
		}
		ids, guests = append(ids, id), append(guests, plain)
	}
	return ids, guests, each(guests, func(p *plainGuest) error { return p.launch(ctx) })
}

// timeWakes is a sample that parks sandboxes, prepares, and times call and a request to each.
func (r *rig) timeWakes(ctx context.Context, depth api.Depth, prepare, call func() error, ids ...string) sample {
	var requests []fetch
	for _, id := range ids {
		requests = append(requests, r.fetch(ctx, id, "/"))
	}
	return func() (time.Duration, error) {
		if err := each(ids, func(id string) error {
			return r.done(r.Client.Park(ctx, id, api.ParkRequest{NoMemory: depth == api.DepthCold}, ""))
		}); err != nil {
			return 0, err
		}
		if err := prepare(); err != nil {
			return 0, err
		}
		took, err := timedTo(together(requests), call)
		return took, errors.Join(err, each(ids, func(id string) error {
			sandbox, err := r.Client.Get(ctx, id)
			if err == nil && sandbox.LastWake != depth {
				err = fmt.Errorf("the wake was %s: %s", sandbox.LastWake, sandbox.Reason)
			}
			return err
		}))
	}
}

// timeRestores is the same for plain guests.
func timeRestores(ctx context.Context, prepare func() error, guests ...*plainGuest) sample {
	var requests []fetch
	for _, p := range guests {
		requests = append(requests, func() (time.Time, error) {
			if err := p.restore(ctx); err != nil {
				return time.Time{}, err
			}
			return p.fetch(ctx, "/")()
		})
	}
	return func() (time.Duration, error) {
		if err := each(guests, func(p *plainGuest) error { return p.shelve(ctx) }); err != nil {
			return 0, err
		}
		if err := prepare(); err != nil {
			return 0, err
		}
		return timedTo(together(requests))
	}
}
