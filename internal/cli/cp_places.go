package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"
	"time"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/internal/tree"
)

// place is one end of a copy.
type place struct {
	storage
	// sandbox is empty on this machine.
	sandbox, path string
	// parents is the --parents flag.
	parents bool
	// derived is whether the path's last name came from SRC, not from the user's DST.
	derived bool
}

// entry is what a copy needs to know of a file. size is -1 if it is unknown.
type entry struct {
	isDir    bool
	size     int64
	perm     *api.FileMode
	modified time.Time
}

// storage is a sandbox, this machine, or stdin and stdout. A folder travels as a tar.
type storage interface {
	// stat follows links. Its error wraps fs.ErrNotExist for a missing file.
	stat(ctx context.Context, path string) (entry, error)
	open(ctx context.Context, path string, isDir bool) (io.ReadCloser, error)
	writeFile(ctx context.Context, path string, content io.Reader, like entry, derived bool) (api.Size, error)
	writeTree(ctx context.Context, path string, archive io.Reader, derived bool) (api.Unpacked, error)
}

func (a *app) placeOf(client *api.Client, arg string, parents bool) place {
	if arg == "-" {
		return place{storage: stdio{in: a.stdin, out: a.stdout}, path: arg}
	}
	if sandbox, path, ok := splitSandboxPath(arg); ok {
		return place{storage: sandboxFiles{client, sandbox, parents}, sandbox: sandbox, path: path, parents: parents}
	}
	return place{storage: localFiles{parents}, path: arg, parents: parents}
}

// splitSandboxPath reads SB:/path. No sandbox has a slash in its name.
func splitSandboxPath(arg string) (sandbox, path string, ok bool) {
	sandbox, path, ok = strings.Cut(arg, ":")
	return sandbox, path, ok && sandbox != "" && !strings.Contains(sandbox, "/")
}

func (p place) isStdio() bool { return p.sandbox == "" && p.path == "-" }

func (p place) String() string {
	if p.sandbox == "" {
		return p.path
	}
	return p.sandbox + ":" + p.path
}

type sandboxFiles struct {
	client  *api.Client
	ref     string
	parents bool
}

// missingFile is the API's error for a missing file, as package fs knows it.
type missingFile struct{ error }

func (missingFile) Is(target error) bool { return target == fs.ErrNotExist }

func (s sandboxFiles) stat(ctx context.Context, path string) (entry, error) {
	info, err := s.client.StatFile(ctx, s.ref, path, true)
	if problem, ok := errors.AsType[*api.Error](err); ok && problem.Code == api.CodeNotFound && problem.Field == "path" {
		return entry{}, missingFile{err}
	}
	if info.Type == api.FileDirectory {
		return entry{isDir: true, size: -1}, err
	}
	return entry{size: int64(info.Size), perm: new(info.Mode & 0o777), modified: info.ModifiedAt}, err
}

func (s sandboxFiles) open(ctx context.Context, path string, isDir bool) (io.ReadCloser, error) {
	if isDir {
		return s.client.ReadTree(ctx, s.ref, path)
	}
	return s.client.ReadFile(ctx, s.ref, path)
}

func (s sandboxFiles) writeFile(ctx context.Context, path string, content io.Reader, like entry, _ bool) (api.Size, error) {
	info, err := s.client.WriteFile(ctx, s.ref, path, content, api.WriteOptions{Mode: like.perm, ModifiedAt: like.modified, Parents: s.parents})
	return info.Size, err
}

func (s sandboxFiles) writeTree(ctx context.Context, path string, archive io.Reader, _ bool) (api.Unpacked, error) {
	return s.client.WriteTree(ctx, s.ref, path, archive, s.parents)
}

// localFiles never follows a link at a derived name: an earlier copy out of a
// sandbox may have put it there.
type localFiles struct{ parents bool }

func (localFiles) stat(_ context.Context, path string) (entry, error) {
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return entry{}, err
	case !info.Mode().IsRegular():
		return entry{isDir: info.IsDir(), size: -1}, nil
	default:
		return entry{size: info.Size(), perm: new(api.FileMode(info.Mode().Perm())), modified: info.ModTime()}, nil
	}
}

func (localFiles) open(ctx context.Context, path string, isDir bool) (io.ReadCloser, error) {
	if isDir {
		return produce(ctx, func(w io.Writer) error { return tree.Pack(w, path) }), nil
	}
	return os.Open(path)
}

func (l localFiles) writeFile(_ context.Context, path string, content io.Reader, like entry, derived bool) (size api.Size, err error) {
	// A device or a pipe, such as /dev/null, is written to and never replaced.
	if info, err := os.Stat(path); err == nil && !derived && !info.Mode().IsRegular() {
		device, err := os.OpenFile(path, os.O_WRONLY, 0)
		if err != nil {
			return 0, err
		}
		n, err := io.Copy(device, content)
		return api.Size(n), errors.Join(err, device.Close())
	}
	err = tree.WithParents(path, l.parents, nil, func() error {
		info, err := tree.WriteFile(path, content, tree.File{Perm: fs.FileMode(*like.perm), Modified: like.modified, NoFollow: derived})
		if err == nil {
			size = api.Size(info.Size())
		}
		return err
	})
	return size, err
}

func (l localFiles) writeTree(_ context.Context, path string, archive io.Reader, derived bool) (api.Unpacked, error) {
	if info, err := os.Lstat(path); err == nil && derived && info.Mode().Type() == fs.ModeSymlink {
		return api.Unpacked{}, fmt.Errorf("%s is a symbolic link: to copy through it, give it as DST and end SRC in /. instead", path)
	}
	var done tree.Summary
	err := tree.WithParents(path, l.parents, nil, func() (err error) {
		done, err = tree.Unpack(archive, path, nil)
		return err
	})
	return api.Unpacked{Entries: done.Entries, Bytes: api.Size(done.Bytes), Skipped: done.Skipped}, err
}

type stdio struct {
	in  io.Reader
	out io.Writer
}

func (stdio) stat(context.Context, string) (entry, error) { return entry{size: -1}, nil }

func (s stdio) open(ctx context.Context, _ string, _ bool) (io.ReadCloser, error) {
	return s.input(ctx), nil
}

func (s stdio) input(ctx context.Context) io.ReadCloser {
	return produce(ctx, func(w io.Writer) error {
		_, err := io.Copy(w, s.in)
		return err
	})
}

func (s stdio) writeFile(_ context.Context, _ string, content io.Reader, _ entry, _ bool) (api.Size, error) {
	n, err := io.Copy(s.out, content)
	return api.Size(n), err
}

func (s stdio) writeTree(ctx context.Context, path string, archive io.Reader, _ bool) (api.Unpacked, error) {
	size, err := s.writeFile(ctx, path, archive, entry{}, false)
	return api.Unpacked{Bytes: size}, err
}

// produce returns what write writes. Reading ends with ctx even while write is
// blocked, and write ends at its next write after the reader is closed.
func produce(ctx context.Context, write func(io.Writer) error) io.ReadCloser {
	r, w := io.Pipe()
	stop := context.AfterFunc(ctx, func() { w.CloseWithError(context.Cause(ctx)) })
	go func() {
		defer stop()
		w.CloseWithError(write(w))
	}()
	return r
}
