package testbed

import (
	"errors"

	"golang.org/x/sys/unix"
)

// awaitExit returns once a process has ended, and leaves its status for its parent.
func awaitExit(pid int) {
	fd, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return
	}
	defer unix.Close(fd)
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		_, err = unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, -1)
	}
}

// KillProcess ends one of a server's children as a crash would, and waits for that.
func KillProcess(pid int) {
	if unix.Kill(pid, unix.SIGKILL) == nil {
		awaitExit(pid)
	}
}
