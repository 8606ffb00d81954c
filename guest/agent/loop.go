package agent

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/rouse-vm/rouse/guest/channel"
	"github.com/rouse-vm/rouse/guest/protocol"
)

const (
	// A pass reads about passBytes from the apps, and then looks at the port again.
	passBytes  = 512 << 10
	minShare   = 16 << 10
	passEvents = 64
)

// loop is the one goroutine that reads the port and serves all connections to apps.
// An emulated guest pays for each different piece of code that a request runs, and for
// each write to the port. Here a request needs no goroutine, timer or file of its own,
// and all that a pass has gathered leaves in one write.
type loop struct {
	port    *port
	channel *channel.Guest
	epoll   int

	// mu is held for a pass. It guards the rest, the relays and the dialer's turns.
	mu      sync.Mutex
	relays  map[int32]*relay // by socket
	changed []*relay         // those that have yet to look at their streams
	events  [passEvents]unix.EpollEvent
	buffer  [256 << 10]byte
	crowd   crowd
	// joined says that this pass has brought an app a new connection.
	joined bool
}

// serve adds the calls that dial to server, and answers all calls until the port fails.
func serve(server *protocol.Server, p *port) error {
	epoll, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err := errors.Join(err, unix.SetNonblock(epoll, true)); err != nil {
		return fmt.Errorf("make an epoll: %w", err)
	}
	// The loop sleeps in the runtime's poller, as a blocking call would wake its monitor.
	file := os.NewFile(uintptr(epoll), "epoll")
	defer file.Close()
	conn, err := file.SyscallConn()
	if err != nil {
		return err
	}
	l := &loop{port: p, channel: channel.NewGuest(p, server.Answer), epoll: epoll, relays: map[int32]*relay{}}
	defer l.channel.Close()
	newDialer(l).register(server)
	if errno := l.watch(unix.EPOLL_CTL_ADD, p.in, unix.EPOLLIN); errno != 0 {
		return fmt.Errorf("watch the port: %w", errno)
	}
	waitErr := conn.Read(func(uintptr) bool {
		for more := true; more && err == nil; {
			more, err = l.pass()
		}
		return err != nil
	})
	return errors.Join(waitErr, err)
}

// watch asks for an event whenever fd becomes ready, and for one now if it is.
func (l *loop) watch(op, fd int, events uint32) unix.Errno {
	event := unix.EpollEvent{Events: events | unix.EPOLLET, Fd: int32(fd)}
	_, _, errno := unix.RawSyscall6(unix.SYS_EPOLL_CTL, uintptr(l.epoll), uintptr(op), uintptr(fd), uintptr(unsafe.Pointer(&event)), 0, 0)
	return errno
}

// pass does all that can be done without waiting, and reports whether there may be more.
func (l *loop) pass() (more bool, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	count, _, errno := unix.RawSyscall6(unix.SYS_EPOLL_PWAIT, uintptr(l.epoll), uintptr(unsafe.Pointer(&l.events)), passEvents, 0, 0, 0)
	if errno != 0 {
		return true, nil // A signal came.
	}
	more = count == passEvents
	// In a crowd, the port's own event may be far back in the line.
	readPort := more
	for _, event := range l.events[:count] {
		if r := l.relays[event.Fd]; r != nil {
			r.ready(event.Events)
		} else if int(event.Fd) == l.port.in {
			readPort = true
		}
	}
	if readPort {
		if err := l.channel.Serve(); err != unix.EAGAIN { //nolint:errorlint // It is the port's own.
			return false, err
		}
	}
	for i, r := range l.changed {
		l.changed[i] = nil
		r.work(max(passBytes/len(l.changed), minShare))
	}
	l.changed = l.changed[:0]
	l.crowd.adjust()
	// That app has mostly run at once, and its answer can then leave in the same write.
	more, l.joined = more || l.joined, false
	return more, nil
}
