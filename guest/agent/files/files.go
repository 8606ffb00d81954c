// Package files answers the host's calls about the sandbox's files. It works
// with root's rights, and gives what it creates to the sandbox's user.
package files

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/rouse-vm/rouse/guest/channel"
	"github.com/rouse-vm/rouse/guest/protocol"
	"github.com/rouse-vm/rouse/internal/durable"
	"github.com/rouse-vm/rouse/internal/tree"
)

// Register adds the calls about files to server. owner gives the sandbox's
// user, to whom new files belong.
func Register(server *protocol.Server, owner func() (uid, gid int)) {
	user := user(owner)
	handle(server, protocol.CallStat, stat)
	handle(server, protocol.CallList, list)
	handle(server, protocol.CallRemove, remove)
	handle(server, protocol.CallMkdir, user.mkdir)
	handleStream(server, protocol.CallRead, read)
	handleStream(server, protocol.CallWrite, user.write)
	handleStream(server, protocol.CallPack, pack)
	handleStream(server, protocol.CallUnpack, user.unpack)
	handleStream(server, protocol.CallExport, exportPaths)
	handleStream(server, protocol.CallImport, importPaths)
}

// user is asked at each call, because it is known only once the command starts.
type user func() (uid, gid int)

func (u user) owner() *tree.Owner {
	uid, gid := u()
	return &tree.Owner{UID: uid, GID: gid}
}

func handle[Req, Rep any](server *protocol.Server, call protocol.Call, answer func(Req) (Rep, error)) {
	protocol.Handle(server, call, func(_ context.Context, request Req) (Rep, error) {
		reply, err := answer(request)
		return reply, classify(err)
	})
}

// maxTransfers bounds the buffers that a small guest holds. Further transfers wait.
const maxTransfers = 16

func handleStream[Req any](server *protocol.Server, call protocol.Call, answer func(Req, *channel.Stream) error) {
	turns := make(chan struct{}, maxTransfers)
	protocol.HandleStream(server, call, func(ctx context.Context, request Req, stream *channel.Stream) error {
		select {
		case turns <- struct{}{}:
			defer func() { <-turns }()
			return classify(answer(request, stream))
		case <-ctx.Done():
			return ctx.Err()
		}
	})
}

// classify marks the errors that the caller's choice of path or archive caused.
func classify(err error) error {
	if failed, ok := err.(*fs.PathError); ok { //nolint:errorlint // An error that wraps one has said more.
		err = &pathError{failed}
	}
	_, refused := errors.AsType[tree.Refusal](err)
	switch errno, _ := errors.AsType[syscall.Errno](err); {
	case refused, errno == syscall.ENOTDIR, errno == syscall.EISDIR, errno == syscall.ELOOP,
		errno == syscall.ENAMETOOLONG, errno == syscall.EINVAL, errno == syscall.EBUSY, errno == syscall.EXDEV:
		return &protocol.Error{Fault: protocol.FaultInvalid, Message: err.Error()}
	case errno == syscall.EROFS:
		return &protocol.Error{Fault: protocol.FaultDenied, Message: err.Error()}
	default:
		return err
	}
}

// pathError leaves out the name of the system call, which tells a user nothing.
type pathError struct{ *fs.PathError }

func (e *pathError) Error() string { return e.Path + ": " + e.Err.Error() }

func stat(request protocol.Stat) (protocol.FileInfo, error) {
	look := os.Lstat
	if request.Follow {
		look = os.Stat
	}
	info, err := look(string(request.Path))
	if err != nil {
		return protocol.FileInfo{}, err
	}
	return describe(string(request.Path), info), nil
}

func describe(path string, info fs.FileInfo) protocol.FileInfo {
	stat := info.Sys().(*syscall.Stat_t)
	described := protocol.FileInfo{
		Name: protocol.Path(filepath.Base(path)), Mode: stat.Mode, Size: stat.Size,
		UID: stat.Uid, GID: stat.Gid, Modified: info.ModTime().UnixNano(),
	}
	if info.Mode().Type() == fs.ModeSymlink {
		target, _ := os.Readlink(path)
		described.Target = protocol.Path(target)
	}
	return described
}

func remove(request protocol.Remove) (protocol.None, error) {
	// Without its slash, a link to a folder is removed and the folder is not.
	path := strings.TrimRight(string(request.Path), "/")
	parent, name := filepath.Split(path)
	if name == "" || name == "." || name == ".." {
		return protocol.None{}, tree.Refusal("a path to remove may not be / or end in . or ..")
	}
	err := os.Remove(path)
	if errors.Is(err, syscall.ENOTEMPTY) {
		err = tree.Refusal(path + " is a folder that is not empty; remove it recursively")
		if request.Recursive {
			err = os.RemoveAll(path)
		}
	}
	if err != nil {
		return protocol.None{}, err
	}
	return protocol.None{}, syncFolder(parent)
}

func (u user) mkdir(request protocol.Mkdir) (protocol.FileInfo, error) {
	path, owner := string(request.Path), u.owner()
	err := tree.WithParents(path, request.Parents, owner, func() error { return tree.Mkdir(path, request.Perm, owner) })
	if request.Parents && errors.Is(err, fs.ErrExist) {
		if info, statErr := os.Stat(path); statErr == nil && info.IsDir() {
			return describe(path, info), nil
		}
	}
	if err == nil {
		err = syncFolder(path)
	}
	if err != nil {
		return protocol.FileInfo{}, err
	}
	return stat(protocol.Stat{Path: request.Path})
}

func syncFolder(path string) error {
	// The kernel's own file systems have nothing to sync, and say so.
	if err := durable.SyncDir(path); !errors.Is(err, syscall.EINVAL) {
		return err
	}
	return nil
}
