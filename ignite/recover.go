package ignite

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/rouse-vm/rouse/controller"
	"github.com/rouse-vm/rouse/ignite/vmm"
)

// adoptTime is how long a surviving VMM has to answer. It may be in the middle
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
	f := d.folder(key)
	// A folder with no mark was being made, and has no memory.
	m, _ := f.mark()
	found := controller.Recovered{Key: key, HasMemory: m == markParked}
	if m != markRunning {
		// Its VMM, if it has one, is from the warm cache or had not finished loading.
		return found, vmm.Evict(string(f))
	}
	i, err := d.adopt(ctx, key)
	if i != nil {
		found.Instance = i
		return found, nil
	}
	if err != nil {
		d.log.Warn("could not adopt a VMM", "key", key, "cause", err)
	}
	return found, errors.Join(vmm.Evict(string(f)), f.dropMemory())
}

// adopt returns nil if the VMM is gone.
func (d *Driver) adopt(ctx context.Context, key controller.Key) (*instance, error) {
	// Giving up on a VMM ends it, so an interrupted start-up must not.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), adoptTime)
	defer cancel()
	f := d.folder(key)
	var o origin
	text, err := os.ReadFile(f.path(originFile))
	if err := errors.Join(err, json.Unmarshal(text, &o)); err != nil {
		return nil, err
	}
	v, err := vmm.Adopt(ctx, string(f), o.Hardware)
	if v == nil {
		return nil, err
	}
	return d.run(ctx, paused{key: key, vmm: v, origin: o})
}

// clearScratch ends the boots that an earlier process left, and deletes their files.
func (d *Driver) clearScratch() error {
	scratch := filepath.Join(d.dir, "scratch")
	entries, _ := os.ReadDir(scratch)
	for _, entry := range entries {
		if entry.IsDir() {
			if err := vmm.Evict(filepath.Join(scratch, entry.Name())); err != nil {
				return err
			}
		}
	}
	return os.RemoveAll(scratch)
}
