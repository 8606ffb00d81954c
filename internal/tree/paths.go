package tree

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

// maxLinks is how many symbolic links Linux follows in one path.
const maxLinks = 40

// realPath follows every symbolic link in path. Unlike filepath.EvalSymlinks, it
// also says where a file that is missing would be.
func realPath(path string) (string, error) {
	done := "."
	if filepath.IsAbs(path) {
		done = "/"
	}
	for rest, links := path, 0; rest != ""; {
		var name string
		name, rest, _ = strings.Cut(rest, "/")
		next := filepath.Join(done, name)
		target, err := os.Readlink(next)
		if err != nil {
			done = next
			continue
		}
		if links++; links > maxLinks {
			return "", at(path, syscall.ELOOP)
		}
		if filepath.IsAbs(target) {
			done = "/"
		}
		rest = target + "/" + rest
	}
	return done, nil
}

// within reports whether path is dir or lies below it. Both are clean.
func within(path, dir string) bool {
	return path == dir || strings.HasPrefix(path, strings.TrimSuffix(dir, "/")+"/")
}

// openFolder is os.OpenRoot, which alone would wait on a FIFO.
func openFolder(path string) (*os.Root, error) {
	root, err := os.OpenRoot(strings.TrimSuffix(path, "/") + "/")
	return root, at(path, err)
}

// Mkdir makes one folder.
func Mkdir(path string, perm fs.FileMode, owner *Owner) error {
	if err := os.Mkdir(path, perm); err != nil || owner == nil {
		return at(path, err)
	}
	if err := errors.Join(os.Lchown(path, owner.UID, owner.GID), os.Chmod(path, perm)); err != nil {
		_ = os.Remove(path)
		return err
	}
	return nil
}

// WithParents calls create, and if wanted first makes the missing folders above
// path. After a failure it removes those of them that are still empty.
func WithParents(path string, wanted bool, owner *Owner, create func() error) (err error) {
	if !wanted {
		return create()
	}
	if path, err = realPath(path); err != nil {
		return err
	}
	for i := 1; i < len(path); i++ {
		if path[i] != '/' {
			continue
		}
		if err := Mkdir(path[:i], 0o755, owner); errors.Is(err, fs.ErrExist) {
			continue
		} else if err != nil {
			return err
		}
		defer func() {
			if err != nil {
				_ = syscall.Rmdir(path[:i])
			}
		}()
	}
	return create()
}
