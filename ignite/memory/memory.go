// Package memory saves and loads memory images.
//
// An image is two files in a folder. The base is all of the guest's memory, as
// a sparse file. A VMM maps it privately, so pages load when they are touched,
// and a running guest never writes to it. The delta holds the state of the
// devices, and a bounded number of pages that differ from the base.
//
// Folders share files by hard link. A base that was ever shared has no write
// permission and never changes again; a delta is replaced, never rewritten.
// So a sandbox that has changed little since its template or parent costs only
// its delta, and one that has changed much gets a base of its own, which later
// saves patch in place.
//
// While a VMM runs, the base in its folder differs from the file that it mapped
// only in pages that the guest has written. Saving relies on that, and keeps it
// true even when it fails half-way.
package memory

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/rouse-vm/rouse/internal/durable"
	"github.com/rouse-vm/rouse/internal/sparse"
)

const (
	baseFile  = "memory.base"
	deltaFile = "memory.delta"
	hintFile  = "memory.hint"
	tempFile  = "memory.temp"
	pageSize  = 4096
)

// NewBase gives a folder a base of zeros.
func NewBase(dir string, size int64) error {
	path := filepath.Join(dir, baseFile)
	return errors.Join(Delete(dir), os.WriteFile(path, nil, 0o600), os.Truncate(path, size), fillHoles(path, size))
}

// fillHoles is for tmpfs, where even the read of a mapped hole takes space. Without any, the
// VMM would die of SIGBUS.
func fillHoles(path string, size int64) error {
	var fileSystem unix.Statfs_t
	if err := unix.Statfs(path, &fileSystem); err != nil || fileSystem.Type != unix.TMPFS_MAGIC {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	return errors.Join(os.NewSyscallError("fallocate", unix.Fallocate(int(file.Fd()), 0, 0, size)), file.Close())
}

// OpenBase opens a folder's base for a VMM to map.
func OpenBase(dir string) (*os.File, error) { return os.Open(filepath.Join(dir, baseFile)) }

// Share gives another folder the same image.
func Share(from, to string) error {
	if err := Delete(to); err != nil {
		return err
	}
	base, err := OpenBase(from)
	if err != nil {
		return err
	}
	defer base.Close()
	if info, err := base.Stat(); err != nil || isOwn(info) {
		// The link must not outlast a crash that the permission does not.
		if err := errors.Join(err, base.Chmod(0o400), base.Sync()); err != nil {
			return err
		}
	}
	_ = os.Link(filepath.Join(from, hintFile), filepath.Join(to, hintFile))
	for _, name := range []string{baseFile, deltaFile} {
		if err := os.Link(filepath.Join(from, name), filepath.Join(to, name)); err != nil {
			return err
		}
	}
	return nil
}

func isOwn(base fs.FileInfo) bool { return base.Mode()&0o200 != 0 }

// IsAllInBase reports whether the base alone holds the memory that was last saved to a folder.
func IsAllInBase(dir string) bool {
	info, err := os.Stat(filepath.Join(dir, baseFile))
	return err == nil && isOwn(info)
}

// Sync makes a folder's image durable.
func Sync(dir string) error {
	return errors.Join(
		durable.SyncDir(filepath.Join(dir, baseFile)),
		durable.SyncDir(filepath.Join(dir, deltaFile)),
		durable.SyncDir(dir),
	)
}

// Delete removes a folder's image, if it has one.
func Delete(dir string) error {
	return errors.Join(
		os.RemoveAll(filepath.Join(dir, deltaFile)),
		os.RemoveAll(filepath.Join(dir, baseFile)),
		os.RemoveAll(filepath.Join(dir, hintFile)),
		os.RemoveAll(filepath.Join(dir, tempFile)),
	)
}

// Size is the space that a folder's image takes, leaving out a shared base.
func Size(dir string) int64 {
	var size int64
	if delta, err := os.Stat(filepath.Join(dir, deltaFile)); err == nil {
		size += sparse.Used(delta)
	}
	if base, err := os.Stat(filepath.Join(dir, baseFile)); err == nil && base.Sys().(*syscall.Stat_t).Nlink == 1 {
		size += sparse.Used(base)
	}
	return size
}
