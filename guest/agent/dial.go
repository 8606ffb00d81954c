package agent

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/rouse-vm/rouse/guest/protocol"
)

const (
	// handshakeTime is how long a loopback handshake may take before it counts as
	// dropped by a full accept queue. The kernel would try again only after 1 s.
	handshakeTime = 20 * time.Millisecond
	// backlogTime is how long a port that listens may take to accept a connection.
	backlogTime = 60 * time.Second
)

var errBacklog = errors.New("its accept queue is full")

// dialer connects to the guest's own ports, one handshake at a time for each.
// So a burst cannot overflow a small accept queue, and one caller polls a port
// that is not yet listening, however many wait for it.
type dialer struct {
	mu      sync.Mutex
	turns   map[uint16]chan struct{}
	retired []*rawFile
}

func newDialer() *dialer { return &dialer{turns: map[uint16]chan struct{}{}} }

func (d *dialer) turn(port uint16) chan struct{} {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.turns[port] == nil {
		d.turns[port] = make(chan struct{}, 1)
	}
	return d.turns[port]
}

func (d *dialer) dial(ctx context.Context, request protocol.Dial) (*rawFile, error) {
	start := time.Now()
	for pause := 2 * time.Millisecond; ; pause = min(pause+pause/4, 20*time.Millisecond) {
		socket, err := d.attempt(ctx, request.Port, start.Add(request.Wait), pause)
		waited := time.Since(start)
		switch {
		case errors.Is(err, unix.ECONNREFUSED) && waited >= request.Wait:
			return nil, &protocol.Error{Fault: protocol.FaultNotListening, Message: fmt.Sprintf("nothing listens on port %d", request.Port)}
		case errors.Is(err, errBacklog) && waited >= max(request.Wait, backlogTime):
			return nil, &protocol.Error{Fault: protocol.FaultLimit, Message: fmt.Sprintf("port %d accepts no connections: %v", request.Port, err)}
		case !errors.Is(err, unix.ECONNREFUSED) && !errors.Is(err, errBacklog):
			return socket, err
		}
	}
}

// attempt tries both loopback addresses. After a refusal it keeps the turn for
// a pause, unless the caller's time is up.
func (d *dialer) attempt(ctx context.Context, port uint16, deadline time.Time, pause time.Duration) (*rawFile, error) {
	turn := d.turn(port)
	select {
	case turn <- struct{}{}:
		defer func() { <-turn }()
	case <-ctx.Done():
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	bigEndian := port<<8 | port>>8
	v4 := unix.RawSockaddrInet4{Family: unix.AF_INET, Port: bigEndian, Addr: [4]byte{127, 0, 0, 1}}
	socket, err := connect(unix.AF_INET, unsafe.Pointer(&v4), unix.SizeofSockaddrInet4)
	if !errors.Is(err, unix.ECONNREFUSED) {
		return socket, err
	}
	v6 := unix.RawSockaddrInet6{Family: unix.AF_INET6, Port: bigEndian, Addr: [16]byte{15: 1}}
	socket, err6 := connect(unix.AF_INET6, unsafe.Pointer(&v6), unix.SizeofSockaddrInet6)
	if err6 == nil || errors.Is(err6, errBacklog) {
		return socket, err6
	}
	time.Sleep(min(pause, time.Until(deadline)))
	return nil, err
}

func connect(family int, address unsafe.Pointer, size int) (*rawFile, error) {
	fd, err := unix.Socket(family, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	// Loopback mostly finishes a handshake within the first call, and the second
	// says how it went.
	outcome := func() error {
		_, err := rawCall(unix.SYS_CONNECT, fd, address, size)
		return err
	}
	if err = outcome(); errors.Is(err, unix.EINPROGRESS) {
		err = outcome()
	}
	for range 4 {
		if !errors.Is(err, unix.EALREADY) {
			break
		}
		time.Sleep(handshakeTime / 4)
		err = outcome()
	}
	if errors.Is(err, unix.EALREADY) {
		err = errBacklog
	}
	if err == nil && connectedToItself(fd, address) {
		err = unix.ECONNREFUSED
		resetOnClose(fd)
	}
	if err != nil {
		_ = unix.Close(fd)
		return nil, err
	}
	on := int32(1)
	_, _, _ = unix.RawSyscall6(unix.SYS_SETSOCKOPT, uintptr(fd), unix.IPPROTO_TCP, unix.TCP_NODELAY, uintptr(unsafe.Pointer(&on)), 4, 0)
	return newRawFile(fd)
}

// connectedToItself spots a socket that was given, as its own, the very port it
// was dialling. Polling a port in the ephemeral range does that in time.
func connectedToItself(fd int, peer unsafe.Pointer) bool {
	// Both families start with the family and the port.
	var own unix.RawSockaddrInet6
	size := uint32(unix.SizeofSockaddrInet6)
	_, _, errno := unix.RawSyscall(unix.SYS_GETSOCKNAME, uintptr(fd), uintptr(unsafe.Pointer(&own)), uintptr(unsafe.Pointer(&size)))
	return errno == 0 && own.Port == (*unix.RawSockaddrInet4)(peer).Port
}

func resetOnClose(fd int) {
	_ = unix.SetsockoptLinger(fd, unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1})
}
