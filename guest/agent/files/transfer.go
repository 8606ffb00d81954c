package files

import (
	"errors"
	"io"
	"net"
	"os"

	"golang.org/x/sys/unix"

	"github.com/rouse-vm/rouse/guest/channel"
	"github.com/rouse-vm/rouse/guest/protocol"
	"github.com/rouse-vm/rouse/internal/tree"
)

// notOnDisk is what an export leaves out. Secrets must never reach a disk.
var notOnDisk = []string{"/proc", "/sys", "/dev", "/run/secrets"}

// accepting is a call's stream that sends the reply at its first use. An error
// before that refuses the call, so the host has sent and promised nothing.
type accepting struct {
	stream  *channel.Stream
	replied bool
}

func (a *accepting) reply() error {
	if a.replied {
		return nil
	}
	a.replied = true
	return protocol.Send(a.stream, protocol.None{})
}

func (a *accepting) Write(p []byte) (int, error) {
	if err := a.reply(); err != nil {
		return 0, err
	}
	return a.stream.Write(p)
}

func (a *accepting) Read(p []byte) (int, error) {
	if err := a.reply(); err != nil {
		return 0, err
	}
	n, err := a.stream.Read(p)
	if errors.Is(err, io.EOF) {
		select {
		case <-a.stream.Done():
			// Only a host that still waits for the outcome has sent everything.
			return n, net.ErrClosed
		default:
		}
	}
	return n, err
}

func (u user) write(request protocol.Write, stream *channel.Stream) error {
	path, owner := string(request.Path), u.owner()
	return tree.WithParents(path, request.Parents, owner, func() error {
		info, err := tree.WriteFile(path, &accepting{stream: stream}, tree.File{Perm: request.Perm, Owner: owner, Modified: request.Modified})
		if err != nil {
			return err
		}
		return protocol.Send(stream, describe(path, info))
	})
}

func pack(path protocol.Path, stream *channel.Stream) error {
	return tree.Pack(&accepting{stream: stream}, string(path))
}

func (u user) unpack(request protocol.Unpack, stream *channel.Stream) error {
	path, owner := string(request.Path), u.owner()
	return tree.WithParents(path, request.Parents, owner, func() error {
		summary, err := tree.Unpack(&accepting{stream: stream}, path, owner)
		if err == nil {
			err = syncFileSystem(path)
		}
		if err != nil {
			return err
		}
		return protocol.Send(stream, protocol.Unpacked(summary))
	})
}

func exportPaths(request []protocol.Path, stream *channel.Stream) error {
	paths := make([]string, len(request))
	for i, path := range request {
		paths[i] = string(path)
	}
	return tree.Export(&accepting{stream: stream}, paths, notOnDisk)
}

func importPaths(_ protocol.None, stream *channel.Stream) error {
	err := tree.Import(&accepting{stream: stream}, "/")
	if err == nil {
		err = syncFileSystem("/")
	}
	if err != nil {
		return err
	}
	return protocol.Send(stream, protocol.None{})
}

// syncFileSystem costs one commit of the journal, where a sync of each file of a
// tree would cost one each.
func syncFileSystem(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	defer dir.Close()
	return unix.Syncfs(int(dir.Fd()))
}
