package keeper

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// pipeSize is how much of the channel can be under way in each direction.
const pipeSize = 256 << 10

// Channel is the host's ends of the two pipes that are the agent's standard input and output.
type Channel struct{ from, to *os.File }

func (c Channel) Read(b []byte) (int, error)  { return c.from.Read(b) }
func (c Channel) Write(b []byte) (int, error) { return c.to.Write(b) }

// Close leaves the pipes open to the guest, since the keeper holds them too.
func (c Channel) Close() error { return errors.Join(c.from.Close(), c.to.Close()) }

func channelOf(files []*os.File, err error) (Channel, error) {
	if err == nil && len(files) != 2 {
		closeAll(files)
		err = errors.New("the keeper gave no channel")
	}
	if err != nil {
		return Channel{}, err
	}
	return Channel{files[0], files[1]}, nil
}

// newPipe returns files that stay non-blocking when they are handed on, as those of os.Pipe do not.
func newPipe() (r, w *os.File, err error) {
	var fds [2]int
	if err := unix.Pipe2(fds[:], unix.O_NONBLOCK|unix.O_CLOEXEC); err != nil {
		return nil, nil, os.NewSyscallError("make the channel", err)
	}
	// A user who is past the host's allowance for pipes gets a slower channel.
	_, _ = unix.FcntlInt(uintptr(fds[0]), unix.F_SETPIPE_SZ, pipeSize)
	return os.NewFile(uintptr(fds[0]), "channel"), os.NewFile(uintptr(fds[1]), "channel"), nil
}
