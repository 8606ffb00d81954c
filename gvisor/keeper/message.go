package keeper

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

const (
	done       = "\x00"
	maxMessage = 8 << 10
	maxFiles   = 2
)

// ErrNoAnswer leaves it open whether a keeper did what it was asked.
var ErrNoAnswer = errors.New("the keeper did not answer")

// Refusal is a keeper's own answer that it has failed.
type Refusal string

func (r Refusal) Error() string { return string(r) }

// socketPair returns a connection, and its other end for another process.
func socketPair() (*net.UnixConn, *os.File, error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, os.NewSyscallError("socketpair", err)
	}
	theirs := os.NewFile(uintptr(fds[1]), "socket")
	ours, err := connOf(fds[0])
	if err != nil {
		return nil, nil, errors.Join(err, theirs.Close())
	}
	return ours, theirs, nil
}

// connOf takes over the descriptor of a unix socket.
func connOf(fd int) (*net.UnixConn, error) {
	file := os.NewFile(uintptr(fd), "socket")
	defer file.Close()
	conn, err := net.FileConn(file)
	unixConn, _ := conn.(*net.UnixConn)
	return unixConn, err
}

// say sends one message, with files alongside.
func say(conn *net.UnixConn, text []byte, files ...*os.File) error {
	var rights []byte
	if len(files) > 0 {
		fds := make([]int, len(files))
		for n, file := range files {
			fds[n] = int(file.Fd())
		}
		rights = unix.UnixRights(fds...)
	}
	_, _, err := conn.WriteMsgUnix(text, rights, nil)
	return err
}

// hear receives one message.
func hear(conn *net.UnixConn) (text []byte, files []*os.File, err error) {
	text, rights := make([]byte, maxMessage), make([]byte, unix.CmsgSpace(4*maxFiles))
	size, rightsSize, flags, _, err := conn.ReadMsgUnix(text, rights)
	if err != nil {
		return nil, nil, err
	}
	messages, _ := unix.ParseSocketControlMessage(rights[:rightsSize])
	for _, message := range messages {
		fds, _ := unix.ParseUnixRights(&message)
		for _, fd := range fds {
			files = append(files, os.NewFile(uintptr(fd), "passed"))
		}
	}
	if flags&unix.MSG_CTRUNC != 0 {
		closeAll(files)
		return nil, nil, unix.EMFILE
	}
	return text[:size], files, nil
}

func closeAll(files []*os.File) {
	for _, file := range files {
		_ = file.Close()
	}
}

// answer says how a request went: done, or the text of an error.
func answer(conn *net.UnixConn, err error, files ...*os.File) error {
	if err != nil {
		return errors.Join(err, say(conn, []byte(err.Error())))
	}
	return say(conn, []byte(done), files...)
}

// await receives an answer.
func await(ctx context.Context, conn *net.UnixConn) ([]*os.File, error) {
	defer context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Unix(1, 0)) })()
	text, files, err := hear(conn)
	switch {
	case string(text) == done:
		return files, nil
	case len(text) > 0:
		return nil, Refusal(text)
	}
	return nil, fmt.Errorf("%w: %w", ErrNoAnswer, cmp.Or(context.Cause(ctx), err, io.EOF))
}
