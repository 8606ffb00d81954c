package agent

import (
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	// quickTime is how long the whole agent waits for a handshake. Linux mostly finishes one
	// within the call that starts it, and gVisor in another thread.
	quickTime = time.Millisecond
	// handshakeTime is how long a loopback handshake may take before it counts as
	// dropped by a full accept queue. The kernel would try again only after 1 s.
	handshakeTime = 20 * time.Millisecond
)

// handshake is one attempt to connect to the guest's loopback. Unless its outcome is 0 or
// EALREADY, its socket is closed.
type handshake struct {
	socket  int
	outcome unix.Errno
	// lateACKs says that the socket has been told to hold its ACKs back.
	lateACKs bool
	// Both families start with the family and the port.
	address unix.RawSockaddrInet6
}

// start goes as far as it can without a goroutine. With withData, the caller is about to
// write: the handshake's last packet then waits for that, so the app wakes once for both.
func (h *handshake) start(family, port uint16, withData bool) {
	h.address = unix.RawSockaddrInet6{Family: family, Port: port<<8 | port>>8, Addr: [16]byte{15: 1}}
	if family == unix.AF_INET {
		(*unix.RawSockaddrInet4)(unsafe.Pointer(&h.address)).Addr = [4]byte{127, 0, 0, 1}
	}
	socket, _, errno := unix.RawSyscall(unix.SYS_SOCKET, uintptr(family), unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if h.socket, h.outcome = int(socket), errno; errno != 0 {
		return
	}
	rawSetOption(h.socket, unix.IPPROTO_TCP, unix.TCP_NODELAY, int32(1))
	if h.lateACKs = withData; withData {
		rawSetOption(h.socket, unix.IPPROTO_TCP, unix.TCP_QUICKACK, int32(0))
	}
	// The first call starts it, and later ones say how it went.
	if h.look(); h.outcome == unix.EALREADY {
		h.look()
	}
	if h.outcome == unix.EALREADY {
		rawAwait(h.socket, quickTime)
		h.look()
	}
}

// finish waits for a handshake that is under way. It then gives EAGAIN if the accept queue is full.
func (h *handshake) finish() {
	for range 4 {
		if h.outcome == unix.EALREADY {
			time.Sleep(handshakeTime / 4)
			h.look()
		}
	}
	if h.outcome == unix.EALREADY {
		h.outcome = unix.EAGAIN
		rawClose(h.socket)
	}
}

func (h *handshake) look() {
	_, h.outcome = rawCall(unix.SYS_CONNECT, h.socket, unsafe.Pointer(&h.address), unix.SizeofSockaddrInet6)
	switch {
	case h.outcome == unix.EINPROGRESS, h.outcome == unix.EALREADY:
		h.outcome = unix.EALREADY
	case h.outcome != 0:
		rawClose(h.socket)
	case h.metItself():
		h.outcome = unix.ECONNREFUSED
		resetOnClose(h.socket)
		rawClose(h.socket)
	}
}

// metItself spots a socket that was given, as its own, the very port it was
// dialling. Polling a port in the ephemeral range does that in time.
func (h *handshake) metItself() bool {
	var own unix.RawSockaddrInet6
	size := uint32(unix.SizeofSockaddrInet6)
	_, _, errno := unix.RawSyscall(unix.SYS_GETSOCKNAME, uintptr(h.socket), uintptr(unsafe.Pointer(&own)), uintptr(unsafe.Pointer(&size)))
	return errno == 0 && own.Port == h.address.Port
}

func resetOnClose(socket int) {
	rawSetOption(socket, unix.SOL_SOCKET, unix.SO_LINGER, unix.Linger{Onoff: 1})
}
