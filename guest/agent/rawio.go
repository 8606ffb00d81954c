package agent

import (
	"errors"
	"io"
	"os"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The request path makes its system calls raw. An ordinary one wakes the Go
// runtime's monitor thread, whose 20 µs naps cost an emulated guest more than
// the request itself. None of these calls can block.

func rawCall(trap uintptr, fd int, p unsafe.Pointer, size int) (int, error) {
	for {
		n, _, errno := unix.RawSyscall(trap, uintptr(fd), uintptr(p), uintptr(size))
		switch errno {
		case 0:
			return int(n), nil
		case unix.EINTR:
		default:
			return 0, errno
		}
	}
}

func rawRead(fd int, p []byte) (int, error) {
	return rawCall(unix.SYS_READ, fd, unsafe.Pointer(unsafe.SliceData(p)), len(p))
}

func rawWrite(fd int, p []byte) (int, error) {
	return rawCall(unix.SYS_WRITE, fd, unsafe.Pointer(unsafe.SliceData(p)), len(p))
}

// rawFile is a non-blocking descriptor that waits in the runtime's poller.
type rawFile struct {
	file *os.File
	conn syscall.RawConn
}

func newRawFile(fd int) (*rawFile, error) {
	file := os.NewFile(uintptr(fd), "")
	conn, err := file.SyscallConn()
	return &rawFile{file, conn}, err
}

// read calls try until it gives anything but EAGAIN.
func (f *rawFile) read(try func(fd int) (int, error)) (n int, err error) {
	waitErr := f.conn.Read(func(fd uintptr) bool {
		n, err = try(int(fd))
		return !errors.Is(err, unix.EAGAIN)
	})
	if waitErr != nil {
		return 0, waitErr
	}
	return n, err
}

func (f *rawFile) Read(p []byte) (int, error) {
	n, err := f.read(func(fd int) (int, error) { return rawRead(fd, p) })
	if n == 0 && err == nil {
		return 0, io.EOF
	}
	return n, err
}

func (f *rawFile) Write(p []byte) (written int, err error) {
	waitErr := f.conn.Write(func(fd uintptr) bool {
		for err = nil; err == nil && written < len(p); {
			var n int
			n, err = rawWrite(int(fd), p[written:])
			written += n
		}
		return !errors.Is(err, unix.EAGAIN)
	})
	if waitErr != nil {
		return written, waitErr
	}
	return written, err
}

// port is the virtio serial port. It never ends: while no host is connected,
// reads and writes wait for the next.
type port struct {
	*rawFile
	vectors [32]unix.Iovec
}

func newPort(fd int) (*port, error) {
	file, err := newRawFile(fd)
	return &port{rawFile: file}, err
}

// Read asks for a page per vector, because the driver holds input in pages and
// gives one page to each read.
func (p *port) Read(b []byte) (int, error) {
	const page = 4096
	count := 0
	for ; count < len(p.vectors) && count*page < len(b); count++ {
		p.vectors[count].Base = &b[count*page]
		p.vectors[count].SetLen(min(page, len(b)-count*page))
	}
	return p.read(func(fd int) (int, error) {
		n, err := rawCall(unix.SYS_READV, fd, unsafe.Pointer(&p.vectors), count)
		if n == 0 && err == nil {
			return 0, unix.EAGAIN
		}
		return n, err
	})
}
