package ignite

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
	"github.com/rouse-vm/rouse/ignite/memory"
	"github.com/rouse-vm/rouse/ignite/vmm"
	"github.com/rouse-vm/rouse/internal/durable"
	"github.com/rouse-vm/rouse/internal/sparse"
)

// folder holds one stored state.
type folder string

func (f folder) path(name string) string { return filepath.Join(string(f), name) }
func (f folder) disk() string            { return f.path("disk.raw") }

// mark says what the memory files in a folder are worth. It is one byte that is
// overwritten in place, so that changing it costs a wake one small write and no
// journal commit.
type mark byte

const (
	// markCold: the memory files, if any, mean nothing.
	markCold mark = '-'
	// markParked: the memory image is durable and matches the disk.
	markParked mark = 'P'
	// markRunning: a VMM has the guest whole, and the disk may have moved on.
	markRunning mark = 'R'
)

func (f folder) mark() (mark, error) {
	text, err := os.ReadFile(f.path("mark"))
	if len(text) != 1 {
		return markCold, err
	}
	return mark(text[0]), nil
}

func (f folder) setMark(m mark) error {
	file, err := os.OpenFile(f.path("mark"), os.O_WRONLY|os.O_CREATE|unix.O_DSYNC, 0o600)
	if err != nil {
		return err
	}
	_, err = file.Write([]byte{byte(m)})
	return errors.Join(err, file.Close())
}

// dropMemory leaves only the disk.
func (f folder) dropMemory() error {
	if err := f.setMark(markCold); err != nil {
		return err
	}
	return memory.Delete(string(f))
}

func (d *Driver) folder(key controller.Key) folder {
	return folder(filepath.Join(d.dir, "states", filepath.Base("/"+string(key))))
}

// build makes a durable state from the disk, and the memory image if it returns
// true, that fill puts in a new folder.
func (d *Driver) build(key controller.Key, fill func(folder) (hasMemory bool, err error)) (err error) {
	f := d.folder(key)
	if err := os.Mkdir(string(f), 0o700); err != nil {
		return err
	}
	defer func() {
		if err != nil {
			_ = os.RemoveAll(string(f))
		}
	}()
	hasMemory, err := fill(f)
	if err != nil {
		return err
	}
	m := markCold
	if hasMemory {
		m, err = markParked, memory.Sync(string(f))
	}
	if err := errors.Join(err, durable.SyncDir(f.disk())); err != nil {
		return err
	}
	return errors.Join(f.setMark(m), durable.SyncDir(string(f)), durable.SyncDir(filepath.Dir(string(f))))
}

func (d *Driver) blankDisk() string { return filepath.Join(d.dir, "blank.raw") }

func (d *Driver) makeBlankDisk(ctx context.Context) error {
	if _, err := os.Stat(d.blankDisk()); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	temp := filepath.Join(d.dir, "scratch", "blank.raw")
	if err := vmm.FormatDisk(ctx, temp); err != nil {
		return err
	}
	if err := durable.SyncDir(temp); err != nil {
		return err
	}
	return os.Rename(temp, d.blankDisk())
}

// Create implements controller.Driver.
func (d *Driver) Create(ctx context.Context, key controller.Key) error {
	return d.build(key, func(f folder) (bool, error) { return false, sparse.Copy(ctx, d.blankDisk(), f.disk()) })
}

// Copy implements controller.Driver.
func (d *Driver) Copy(ctx context.Context, from, to controller.Key, withMemory bool) error {
	if d.instance(from) != nil {
		return fmt.Errorf("%s is running", from)
	}
	source := d.folder(from)
	m, err := source.mark()
	if err != nil {
		return err
	}
	return d.build(to, func(f folder) (bool, error) {
		if err := sparse.Copy(ctx, source.disk(), f.disk()); err != nil || !withMemory || m != markParked {
			return false, err
		}
		return true, memory.Share(string(source), string(f))
	})
}

// DropMemory implements controller.Driver.
func (d *Driver) DropMemory(key controller.Key) error {
	if d.instance(key) != nil {
		return fmt.Errorf("%s is running", key)
	}
	d.warm.evict(key)
	return d.folder(key).dropMemory()
}

// Remove implements controller.Driver.
func (d *Driver) Remove(key controller.Key) error {
	if i := d.instance(key); i != nil {
		_ = i.Stop()
	}
	d.warm.evict(key)
	return os.RemoveAll(string(d.folder(key)))
}

// Stat implements controller.Driver.
func (d *Driver) Stat(key controller.Key) (controller.Stored, error) {
	f := d.folder(key)
	disk, err := os.Stat(f.disk())
	if err != nil {
		return controller.Stored{}, err
	}
	stored := controller.Stored{DiskUsed: api.Size(sparse.Used(disk))}
	m, err := f.mark()
	if m == markParked {
		stored.HasMemory, stored.MemoryImageSize = true, api.Size(memory.Size(string(f)))
	}
	return stored, err
}
