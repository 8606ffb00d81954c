package agent

import (
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The request path makes its system calls raw. An ordinary one wakes the Go
// runtime's monitor thread, whose 20 µs naps cost an emulated guest more than
// the request itself. None of these calls can block for long.

// rawCall returns an errno of 0 if it succeeds.
func rawCall(trap uintptr, fd int, p unsafe.Pointer, size int) (int, unix.Errno) {
	for {
		n, _, errno := unix.RawSyscall(trap, uintptr(fd), uintptr(p), uintptr(size))
		switch errno {
		case 0:
			return int(n), 0
		case unix.EINTR:
		default:
			return 0, errno
		}
	}
}

func rawRead(fd int, p []byte) (int, unix.Errno) {
	return rawCall(unix.SYS_READ, fd, unsafe.Pointer(unsafe.SliceData(p)), len(p))
}

func rawWrite(fd int, p []byte) (int, unix.Errno) {
	return rawCall(unix.SYS_WRITE, fd, unsafe.Pointer(unsafe.SliceData(p)), len(p))
}

func rawClose(fd int) { _, _, _ = unix.RawSyscall(unix.SYS_CLOSE, uintptr(fd), 0, 0) }

func rawSetOption[T any](fd, level, option int, value T) {
	_, _, _ = unix.RawSyscall6(unix.SYS_SETSOCKOPT, uintptr(fd), uintptr(level), uintptr(option), uintptr(unsafe.Pointer(&value)), unsafe.Sizeof(value), 0)
}

// rawAwait waits for a descriptor to become writable, and all goroutines wait with it.
func rawAwait(fd int, limit time.Duration) {
	poll, left := unix.PollFd{Fd: int32(fd), Events: unix.POLLOUT}, unix.NsecToTimespec(int64(limit))
	_, _, _ = unix.RawSyscall6(unix.SYS_PPOLL, uintptr(unsafe.Pointer(&poll)), 1, uintptr(unsafe.Pointer(&left)), 0, 0, 0)
}
