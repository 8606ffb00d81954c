package driver

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/rouse-vm/rouse/controller"
)

// adoptTime is how long a surviving VM has to answer. It may be in the middle
// of a command from the process before us.
const adoptTime = 30 * time.Second

// Recover implements controller.Driver.
func (d *Driver) Recover(ctx context.Context) ([]controller.Recovered, error) {
	entries, err := os.ReadDir(filepath.Join(d.dir, "states"))
	if err != nil {
		return nil, err
	}
	found := make([]controller.Recovered, len(entries))
	var group errgroup.Group
	group.SetLimit(16)
	for n, entry := range entries {
		group.Go(func() (err error) {
			found[n], err = d.recoverState(ctx, controller.Key(entry.Name()))
			return err
		})
	}
	return found, group.Wait()
}

func (d *Driver) recoverState(ctx context.Context, key controller.Key) (controller.Recovered, error) {
	found := controller.Recovered{Key: key}
	s, err := d.find(key)
	if errors.Is(err, fs.ErrNotExist) {
		// It was being made or removed, or its disk was deleted under a VM of either kind.
		for _, r := range d.runtimes {
			if err := r.Evict(d.stateFor(key, r).Folder); err != nil {
				return found, err
			}
		}
		return found, nil
	} else if err != nil {
		return found, err
	}
	_ = os.Remove(s.Path(draftFile))
	// A folder with no mark was being made, and has no memory.
	m, _ := s.mark()
	found.HasMemory = m == markParked
	if m != markRunning {
		// Its VM, if it has one, is from the warm cache or had not finished loading.
		return found, s.runtime.Evict(s.Folder)
	}
	i, err := d.adopt(ctx, s)
	if i != nil {
		found.Instance = i
		return found, nil
	}
	if errors.Is(err, ErrNeverRan) {
		found.HasMemory = true
		return found, errors.Join(s.runtime.Evict(s.Folder), s.setMark(markParked))
	}
	if err != nil {
		d.log.Warn("could not adopt a VM", "key", key, "cause", err)
	}
	return found, errors.Join(s.runtime.Evict(s.Folder), s.dropMemory())
}

// adopt returns nil if the VM is gone.
func (d *Driver) adopt(ctx context.Context, s state) (*instance, error) {
	// Giving up on a VM ends it, so an interrupted start-up must not.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), adoptTime)
	defer cancel()
	vm, err := s.runtime.Adopt(ctx, s.Folder)
	if vm == nil {
		return nil, err
	}
	return d.run(ctx, paused{Paused{VM: vm}, s})
}

// Abandon lets go of every VM in the middle of whatever it does, as the end of this
// process would, so that a test can Recover them with another Driver.
func (d *Driver) Abandon() {
	d.mu.Lock()
	running := slices.Collect(maps.Values(d.running))
	d.mu.Unlock()
	for _, i := range running {
		i.busy.Lock()
		if !i.ended() {
			e := i.epoch.Load()
			e.leaving.Store(true)
			_ = e.host.Close()
			i.vm.Release()
			i.finish(nil)
		}
		i.busy.Unlock()
	}
	d.spares.stop()
	d.spares.maker.Wait()
	d.warm.mu.Lock()
	defer d.warm.mu.Unlock()
	for _, entry := range d.warm.entries {
		entry.VM.Release()
	}
	d.warm.entries, d.warm.held = nil, 0
}
