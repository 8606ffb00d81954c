package agent

import (
	"io"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// port is the guest's end of the channel's pipe. Its descriptors do not block.
type port struct {
	in, out int
	// serial is set for a virtio serial port. That never ends: while no host is
	// connected, it is empty and takes nothing.
	serial bool

	vectors [8]unix.Iovec
	// waiter is out in the runtime's poller, while writes have to wait.
	waiter *os.File
}

// Read gives EAGAIN if there is nothing to read.
func (p *port) Read(b []byte) (int, error) {
	n, errno := p.read(b)
	switch {
	case errno != 0:
		return 0, errno
	case n > 0:
		return n, nil
	case p.serial:
		return 0, unix.EAGAIN
	}
	return 0, io.EOF
}

// read asks a serial port for a page per vector, because the driver holds input in
// pages and gives one page to each read.
func (p *port) read(b []byte) (int, unix.Errno) {
	if !p.serial {
		return rawRead(p.in, b)
	}
	const page = 4096
	count := 0
	for ; count < len(p.vectors) && count*page < len(b); count++ {
		p.vectors[count].Base = &b[count*page]
		p.vectors[count].SetLen(min(page, len(b)-count*page))
	}
	return rawCall(unix.SYS_READV, p.in, unsafe.Pointer(&p.vectors), count)
}

// Write waits for room.
func (p *port) Write(b []byte) (written int, err error) {
	var errno unix.Errno
	done := func(uintptr) bool {
		for errno = 0; errno == 0 && written < len(b); {
			var n int
			n, errno = rawWrite(p.out, b[written:])
			written += n
		}
		return errno != unix.EAGAIN
	}
	if !done(0) {
		err = p.await(done)
	}
	if err == nil && errno != 0 {
		err = errno
	}
	return written, err
}

func (p *port) await(done func(uintptr) bool) error {
	if p.waiter == nil {
		fd, err := unix.FcntlInt(uintptr(p.out), unix.F_DUPFD_CLOEXEC, 0)
		if err != nil {
			return err
		}
		p.waiter = os.NewFile(uintptr(fd), "port")
	}
	if p.in == p.out {
		// It would have the poller look at every input a second time.
		defer func() { _, p.waiter = p.waiter.Close(), nil }()
	}
	conn, err := p.waiter.SyscallConn()
	if err != nil {
		return err
	}
	return conn.Write(done)
}
