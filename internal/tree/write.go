package tree

import (
	"cmp"
	"errors"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/rouse-vm/rouse/internal/durable"
)

// File says how WriteFile makes a file.
type File struct {
	// Perm and Owner are for a new file. One that is there keeps its own.
	Perm  fs.FileMode
	Owner *Owner
	// Modified is the file's time, or zero for the present.
	Modified time.Time
	// NoFollow replaces a symbolic link at the path, not the file that it leads to.
	NoFollow bool
}

// WriteFile replaces or creates a regular file, atomically and durably. It reads
// content only once the path has proved usable. If it fails, the old file stays
// and no other is left.
func WriteFile(path string, content io.Reader, file File) (fs.FileInfo, error) {
	if strings.HasSuffix(path, "/") || filepath.Base(path) == "." {
		return nil, RequireRegular(path, fs.ModeDir)
	}
	target := path
	if !file.NoFollow {
		var err error
		if target, err = realPath(path); err != nil {
			return nil, err
		}
	}
	old, err := os.Lstat(target)
	switch {
	case errors.Is(err, fs.ErrNotExist):
	case err != nil:
		return nil, at(path, err)
	case old.Mode().Type() != fs.ModeSymlink:
		if err := RequireRegular(path, old.Mode()); err != nil {
			return nil, err
		}
	}
	folder, name := filepath.Split(target)
	folder = cmp.Or(folder, ".")
	dir, err := openFolder(folder)
	if err != nil {
		return nil, err
	}
	defer dir.Close()

	var info fs.FileInfo
	err = replace(dir, name, func(temp string) error {
		created := false
		err := file.create(dir, temp, old, func(f *os.File) error {
			created = true
			_, err := pour(f, content, make([]byte, bufferSize))
			return err
		}, func(f *os.File) (err error) {
			if info, err = f.Stat(); err != nil {
				return err
			}
			return f.Sync()
		})
		if !created && errors.Is(err, fs.ErrNotExist) {
			return refusef("%s is on a file system, such as /proc, where files cannot be made or replaced", path)
		}
		return err
	})
	if err != nil {
		return nil, at(path, err)
	}
	return info, durable.SyncDir(folder)
}

// replace has build make a file under a temporary name, and then moves it to name.
func replace(dir *os.Root, name string, build func(temp string) error) error {
	temp := ".rouse-" + strconv.FormatUint(rand.Uint64(), 36) + ".tmp"
	// Also after a rename, which does nothing to two links to one file.
	defer func() { _ = dir.Remove(temp) }()
	if err := build(temp); err != nil {
		return err
	}
	return dir.Rename(temp, name)
}

// create makes a file that must not exist, to stand in for old if that is not
// nil. fill writes its bytes, and seal sees it complete. A failure leaves no file.
func (file File) create(dir *os.Root, name string, old fs.FileInfo, fill, seal func(*os.File) error) error {
	inherits := old != nil && old.Mode().IsRegular()
	perm := file.Perm.Perm()
	if inherits {
		perm = 0o600
	}
	f, err := dir.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, perm)
	if err != nil {
		return err
	}
	err = fill(f)
	switch {
	case err != nil:
	case inherits:
		err = file.inherit(f, old)
	case file.Owner != nil:
		err = cmp.Or(f.Chown(file.Owner.UID, file.Owner.GID), f.Chmod(file.Perm))
	}
	if err == nil && !file.Modified.IsZero() {
		err = dir.Chtimes(name, time.Time{}, file.Modified)
	}
	if err == nil && seal != nil {
		err = seal(f)
	}
	if err = cmp.Or(err, f.Close()); err != nil {
		_ = dir.Remove(name)
	}
	return err
}

func (file File) inherit(f *os.File, old fs.FileInfo) error {
	err := f.Chown(int(statOf(old).Uid), int(statOf(old).Gid))
	if file.Owner != nil {
		return cmp.Or(err, f.Chmod(old.Mode()))
	}
	// An ordinary user may replace another's file, but cannot give one away.
	if errors.Is(err, fs.ErrPermission) {
		err = nil
	}
	return cmp.Or(err, f.Chmod(old.Mode().Perm()))
}
