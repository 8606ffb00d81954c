package driver

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/controller"
	"github.com/rouse-vm/rouse/internal/durable"
	"github.com/rouse-vm/rouse/internal/sparse"
)

// state is a folder, and the runtime that it is for.
type state struct {
	Folder
	key     controller.Key
	runtime *runtime
}

func (d *Driver) stateDir(key controller.Key) string {
	return filepath.Join(d.dir, "states", filepath.Base("/"+string(key)))
}

func (d *Driver) stateFor(key controller.Key, r *runtime) state {
	return state{Folder{d.stateDir(key), r.Name()}, key, r}
}

// find knows a state's runtime by its disk. The error wraps fs.ErrNotExist if it has none.
func (d *Driver) find(key controller.Key) (s state, err error) {
	for _, r := range d.runtimes {
		s = d.stateFor(key, r)
		if _, err := os.Stat(s.Disk()); !errors.Is(err, fs.ErrNotExist) {
			return s, err
		}
	}
	return s, fmt.Errorf("the sandbox's disk in %s: %w", s.Dir, unix.ENOENT)
}

// Folder returns where a state is stored.
func (d *Driver) Folder(key controller.Key) (Folder, error) {
	s, err := d.find(key)
	return s.Folder, err
}

// dropMemory leaves only the disk.
func (s state) dropMemory() error {
	if err := s.setMark(markCold); err != nil {
		return err
	}
	return s.runtime.DeleteMemory(s.Folder)
}

// build makes a durable state from the disk, and the memory image if it returns
// true, that fill puts in a new folder.
func (s state) build(fill func(Folder) (hasMemory bool, err error)) (err error) {
	if err := os.Mkdir(s.Dir, 0o700); err != nil {
		return err
	}
	defer func() {
		if err != nil {
			_ = os.RemoveAll(s.Dir)
		}
	}()
	hasMemory, err := fill(s.Folder)
	if err != nil {
		return err
	}
	m := markCold
	if hasMemory {
		m, err = markParked, s.runtime.SyncMemory(s.Folder)
	}
	if err := errors.Join(err, durable.SyncDir(s.Disk())); err != nil {
		return err
	}
	return errors.Join(s.setMark(m), durable.SyncDir(s.Dir), durable.SyncDir(filepath.Dir(s.Dir)))
}

// Create implements controller.Driver.
func (d *Driver) Create(ctx context.Context, key controller.Key, runtime string) error {
	r, err := d.named(runtime)
	if err == nil {
		_, err = r.open(ctx)
	}
	if err != nil {
		return err
	}
	return d.stateFor(key, r).build(func(f Folder) (bool, error) { return false, sparse.Copy(ctx, d.blankDisk(), f.Disk()) })
}

// stopped finds a state that must not be running.
func (d *Driver) stopped(key controller.Key) (state, error) {
	if d.instance(key) != nil {
		return state{}, fmt.Errorf("%s is running", key)
	}
	return d.find(key)
}

// Copy implements controller.Driver.
func (d *Driver) Copy(ctx context.Context, from, to controller.Key, withMemory bool) error {
	source, err := d.stopped(from)
	if err != nil {
		return err
	}
	m, err := source.mark()
	if err != nil {
		return err
	}
	return d.stateFor(to, source.runtime).build(func(f Folder) (bool, error) {
		defer source.hold(unix.LOCK_SH)()
		if err := sparse.Copy(ctx, source.Disk(), f.Disk()); err != nil || !withMemory || m != markParked {
			return false, err
		}
		return true, source.runtime.ShareMemory(source.Folder, f)
	})
}

// DropMemory implements controller.Driver.
func (d *Driver) DropMemory(key controller.Key) error {
	s, err := d.stopped(key)
	if err != nil {
		return err
	}
	d.warm.evict(key)
	return s.dropMemory()
}

// Remove implements controller.Driver.
func (d *Driver) Remove(key controller.Key) error {
	if i := d.instance(key); i != nil {
		_ = i.Stop()
	}
	d.warm.evict(key)
	return os.RemoveAll(d.stateDir(key))
}

// Stat implements controller.Driver.
func (d *Driver) Stat(key controller.Key) (controller.Stored, error) {
	s, err := d.find(key)
	if err != nil {
		return controller.Stored{}, err
	}
	disk, err := os.Stat(s.Disk())
	if err != nil {
		return controller.Stored{}, err
	}
	stored := controller.Stored{DiskUsed: api.Size(sparse.Used(disk))}
	m, err := s.mark()
	if m == markParked {
		stored.HasMemory, stored.MemoryImageSize = true, s.runtime.MemorySize(s.Folder)
	}
	return stored, err
}
