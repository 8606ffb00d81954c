// Package tree moves files and folders between a file system and a stream, in
// constant memory. The guest's agent and the CLI share it, and it trusts no
// stream: unpacking one changes nothing outside the target folder.
package tree

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"syscall"
)

// The limits on one tree. A sandbox's disk holds far less.
const (
	MaxEntries = 4_000_000
	MaxBytes   = 64 << 30
	// MaxDepth also bounds the folders that are open at a time.
	MaxDepth = 256
	// MaxPath is the longest path that Linux takes.
	MaxPath = 4095
)

// bufferSize is large because an emulated guest pays dearly for each system call.
const bufferSize = 256 << 10

// Owner is who new files belong to.
//
// Where a function takes a nil *Owner, it works for the user who runs it, on
// bytes from an untrusted sandbox: the umask applies, no setuid or setgid bit
// is set or kept, and new folders are always open to that user.
type Owner struct{ UID, GID int }

// Refusal is an error that the request or the stream caused, not the system.
type Refusal string

func (r Refusal) Error() string { return string(r) }

func refusef(format string, args ...any) error { return Refusal(fmt.Sprintf(format, args...)) }

// RequireRegular refuses a file of any other kind, and says which it is.
func RequireRegular(path string, mode fs.FileMode) error {
	kind := "a device"
	switch mode.Type() {
	case 0:
		return nil
	case fs.ModeDir:
		kind = "a folder"
	case fs.ModeSymlink:
		kind = "a symbolic link"
	case fs.ModeNamedPipe:
		kind = "a FIFO"
	case fs.ModeSocket:
		kind = "a socket"
	}
	return refusef("%s is %s, not a regular file", path, kind)
}

// Fill reads until buffer is full or r fails. Unlike io.ReadFull, it keeps the
// end of r apart from an r that was cut short.
func Fill(r io.Reader, buffer []byte) (n int, err error) {
	for n < len(buffer) && err == nil {
		var more int
		more, err = r.Read(buffer[n:])
		n += more
	}
	return n, err
}

// pour copies r to w in writes of a whole buffer.
func pour(w io.Writer, r io.Reader, buffer []byte) (written int64, err error) {
	for {
		n, err := Fill(r, buffer)
		end := errors.Is(err, io.EOF)
		if err != nil && !end {
			return written, err
		}
		if n > 0 {
			if _, err := w.Write(buffer[:n]); err != nil {
				return written, err
			}
			written += int64(n)
		}
		if end {
			return written, nil
		}
	}
}

// at makes a system error speak of path, not of a temporary or partial name.
func at(path string, err error) error {
	var cause error
	switch failed := err.(type) { //nolint:errorlint // An error that wraps one of these has said more.
	case *fs.PathError:
		cause = failed.Err
	case *os.LinkError:
		cause = failed.Err
	case syscall.Errno:
		cause = failed
	default:
		return err
	}
	return fmt.Errorf("%s: %w", path, cause)
}

func statOf(info fs.FileInfo) *syscall.Stat_t { return info.Sys().(*syscall.Stat_t) }
