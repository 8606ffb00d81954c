package files

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"

	"github.com/rouse-vm/rouse/guest/channel"
	"github.com/rouse-vm/rouse/guest/protocol"
	"github.com/rouse-vm/rouse/internal/tree"
)

const bufferSize = 256 << 10

// read sends a regular file: as much as it held when it was opened, or all that
// it gives if the kernel makes it up as it is read.
func read(request protocol.Path, stream *channel.Stream) error {
	file, size, err := openRegular(string(request))
	if err != nil {
		return err
	}
	defer unix.Close(file.fd)

	// The sizes in /proc and /sys mean nothing, so look before announcing one.
	buffer := make([]byte, bufferSize)
	n, err := tree.Fill(file, buffer)
	switch {
	case errors.Is(err, io.EOF):
		size = int64(n)
	case err != nil:
		return err
	case size < int64(n):
		size = -1
	}
	if err := protocol.Send(stream, protocol.Content{Size: size}); err != nil {
		return err
	}
	for sent := int64(0); ; {
		if _, err := stream.Write(buffer[:n]); err != nil {
			return err
		}
		sent += int64(n)
		switch {
		case sent == size, size < 0 && errors.Is(err, io.EOF):
			return nil
		case errors.Is(err, io.EOF):
			return fmt.Errorf("%s shrank while it was read", request)
		case err != nil:
			return err
		case size >= 0:
			buffer = buffer[:min(int64(len(buffer)), size-sent)]
		}
		n, err = tree.Fill(file, buffer)
	}
}

// eagerFile never waits for data. An os.File would, on a file like /proc/kmsg.
type eagerFile struct {
	path string
	fd   int
}

func openRegular(path string) (eagerFile, int64, error) {
	// Merely opening a device or a FIFO can have effects.
	info, err := os.Stat(path)
	if err == nil {
		err = tree.RequireRegular(path, info.Mode())
	}
	if err != nil {
		return eagerFile{}, 0, err
	}
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
	if err != nil {
		return eagerFile{}, 0, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	// The path may have been replaced in between.
	var opened unix.Stat_t
	if err := unix.Fstat(fd, &opened); err != nil || opened.Mode&unix.S_IFMT != unix.S_IFREG {
		_ = unix.Close(fd)
		return eagerFile{}, 0, fmt.Errorf("%s changed while it was opened", path)
	}
	return eagerFile{path, fd}, opened.Size, nil
}

func (f eagerFile) Read(p []byte) (int, error) {
	n, err := unix.Read(f.fd, p)
	switch {
	case errors.Is(err, unix.EINTR):
		return 0, nil
	case n == 0, errors.Is(err, unix.EAGAIN):
		return 0, io.EOF
	case err != nil:
		return 0, &fs.PathError{Op: "read", Path: f.path, Err: err}
	default:
		return n, nil
	}
}
