// Package driver is the controller's Driver, and all that its runtimes share: stored
// states, the order of a park and of a wake, the warm cache, and recovery.
//
// Its folder holds:
//
//	format        the version of this layout
//	blank.raw     an empty writable disk, to copy
//	states/KEY/   a disk, a memory image, and the sockets of a VM that runs them
package driver

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"sync"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/controller"
	"github.com/rouse-vm/rouse/internal/durable"
)

const format = "1\n"

// Config configures a Driver.
type Config struct {
	// Dir is the driver's own folder.
	Dir string
	// WarmCache is how much memory paused VMs may hold. Zero keeps none.
	WarmCache api.Size
	// Spares is how many VMs are made ahead, at most.
	Spares int
	// Runtimes are opened when they are first needed, and closed with the Driver.
	Runtimes []Runtime
	// Choose picks the runtime of new sandboxes. By default that is the first.
	Choose Chooser
	Logger *slog.Logger
}

// Chooser picks a runtime. open tries one, by its name.
type Chooser func(open func(name string) (api.Runtime, error)) (api.Runtime, error)

// Driver implements controller.Driver.
type Driver struct {
	dir      string
	log      *slog.Logger
	runtimes []*runtime
	chosen   api.Runtime
	warm     *warmCache
	spares   *spares

	mu      sync.Mutex
	running map[controller.Key]*instance
}

var _ controller.Driver = (*Driver)(nil)

// runtime is a Runtime that is opened once. One that fails to open is tried again,
// since the user may have mended it.
type runtime struct {
	Runtime
	mu   sync.Mutex
	info api.Runtime
}

func (r *runtime) open(ctx context.Context) (api.Runtime, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.info.Name == "" {
		info, err := r.Open(ctx)
		if err != nil {
			return info, fmt.Errorf("%s cannot run here: %w", r.Name(), err)
		}
		r.info = info
	}
	return r.info, nil
}

// New opens the driver's folder and chooses a runtime.
func New(ctx context.Context, config Config) (d *Driver, err error) {
	d = &Driver{dir: config.Dir, log: config.Logger, warm: newWarmCache(config.WarmCache), running: map[controller.Key]*instance{}}
	if d.log == nil {
		d.log = slog.New(slog.DiscardHandler)
	}
	for _, r := range config.Runtimes {
		d.runtimes = append(d.runtimes, &runtime{Runtime: r})
	}
	if err := d.openFolder(ctx); err != nil {
		return nil, err
	}
	d.spares = newSpares(config.Spares, d.log)
	if config.Choose == nil {
		d.chosen, err = d.runtimes[0].open(ctx)
	} else {
		d.chosen, err = config.Choose(func(name string) (api.Runtime, error) {
			r, err := d.named(name)
			if err != nil {
				return api.Runtime{}, err
			}
			return r.open(ctx)
		})
	}
	if err != nil {
		return nil, errors.Join(err, d.Close())
	}
	return d, nil
}

func (d *Driver) openFolder(ctx context.Context) error {
	path := filepath.Join(d.dir, "format")
	stored, err := os.ReadFile(path)
	isNew := errors.Is(err, fs.ErrNotExist)
	if err != nil && !isNew {
		return err
	}
	if !isNew && string(stored) != format {
		return fmt.Errorf("%s has format %q, from a newer Rouse; this one reads %q", d.dir, stored, format)
	}
	if err := os.MkdirAll(filepath.Join(d.dir, "states"), 0o700); err != nil {
		return err
	}
	if isNew {
		if err := errors.Join(durable.WriteFile(path, []byte(format), 0o600), durable.SyncDir(filepath.Dir(d.dir))); err != nil {
			return err
		}
	}
	return d.makeBlankDisk(ctx)
}

func (d *Driver) named(name string) (*runtime, error) {
	for _, r := range d.runtimes {
		if r.Name() == name {
			return r, nil
		}
	}
	return nil, fmt.Errorf("there is no runtime %q", name)
}

// Runtime implements controller.Driver.
func (d *Driver) Runtime() api.Runtime {
	info := d.chosen
	info.Spares = d.spares.count()
	return info
}

// MakeRoom implements controller.Driver.
func (d *Driver) MakeRoom(keep api.Size) { d.warm.shrink(keep) }

// Close implements controller.Driver.
func (d *Driver) Close() (err error) {
	d.spares.close()
	d.warm.close()
	for _, r := range d.runtimes {
		err = errors.Join(err, r.Close())
	}
	return err
}

// VM returns a state's running VM, or nil.
func (d *Driver) VM(key controller.Key) VM {
	if i := d.instance(key); i != nil {
		return i.vm
	}
	return nil
}

func (d *Driver) instance(key controller.Key) *instance {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.running[key]
}
