// Package durable writes files so that they survive a crash of the host.
package durable

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// WriteFile replaces a file in one step: after a crash it is the old or the new.
func WriteFile(path string, data []byte, perm fs.FileMode) error {
	dir := filepath.Dir(path)
	f, err := os.CreateTemp(dir, "."+filepath.Base(path)+"-*")
	if err != nil {
		return err
	}
	_, err = f.Write(data)
	if err = errors.Join(err, f.Chmod(perm), f.Sync(), f.Close()); err == nil {
		err = os.Rename(f.Name(), path)
	}
	if err != nil {
		_ = os.Remove(f.Name())
		return err
	}
	return SyncDir(dir)
}

// Tidy deletes, in the folders directly below dir, the files that a crash kept from being
// renamed: those of WriteFile, and any named *.new.
func Tidy(dir string) error {
	names, err := fs.Glob(os.DirFS(dir), "*/*")
	for _, name := range names {
		if strings.Contains(name, "/.") || strings.HasSuffix(name, ".new") {
			err = errors.Join(err, os.Remove(filepath.Join(dir, name)))
		}
	}
	return err
}

// SyncDir makes the names in a folder durable. Given a file, it syncs that.
func SyncDir(dir string) error {
	f, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}
