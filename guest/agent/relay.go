package agent

import (
	"io"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rouse-vm/rouse/guest/channel"
	"github.com/rouse-vm/rouse/guest/protocol"
)

// lingerTime is how long an app has to read what the host sent before it closed.
const lingerTime = 30 * time.Second

const (
	readEvents = unix.EPOLLIN | unix.EPOLLRDHUP | unix.EPOLLPRI
	// After one of oddEvents, a short read no longer shows that there is nothing more.
	oddEvents = unix.EPOLLRDHUP | unix.EPOLLPRI | unix.EPOLLHUP | unix.EPOLLERR
)

// relay joins a stream to a connection with an app, until both are done. Its methods
// are called under the loop's mu.
type relay struct {
	loop   *loop
	stream *channel.Stream
	socket int // -1 once it is closed
	events uint32
	linger *time.Timer

	noted         bool // it is in loop.changed
	readable, odd bool
	full          bool // the socket takes no more until its next event
	// sent and received say that a direction has ended.
	sent, received bool
	// reset is the app's, if a write met it. A socket reports that only once.
	reset unix.Errno
}

// join takes over a connected socket and a stream. The caller holds mu.
func (l *loop) join(socket int, stream *channel.Stream, lateACKs bool) error {
	r := &relay{loop: l, stream: stream, socket: socket, events: readEvents}
	if errno := l.watch(unix.EPOLL_CTL_ADD, socket, r.events); errno != 0 {
		rawClose(socket)
		return errno
	}
	l.relays[int32(socket)], l.joined = r, true
	stream.Watch(r.note)
	// The first bytes may be what ends the handshake, and so cannot wait for the next one.
	r.work(0)
	if lateACKs && r.socket >= 0 {
		// Or an app under Nagle's algorithm would wait 40 ms to send its second write.
		rawSetOption(socket, unix.IPPROTO_TCP, unix.TCP_QUICKACK, int32(1))
	}
	return nil
}

func (r *relay) note() {
	if !r.noted {
		r.noted = true
		r.loop.changed = append(r.loop.changed, r)
	}
}

// ready takes an event of the socket.
func (r *relay) ready(events uint32) {
	r.odd = r.odd || events&oddEvents != 0
	r.readable = r.readable || events&(readEvents|oddEvents) != 0
	r.full = r.full && events&(unix.EPOLLOUT|oddEvents) == 0
	r.note()
}

// work moves what it can both ways, and about share bytes at most to the host.
func (r *relay) work(share int) {
	if r.noted = false; r.socket < 0 {
		return
	}
	_, open := r.stream.Credit()
	if !r.sent {
		r.send()
	}
	if open && !r.received {
		r.receive(share)
	}
	switch {
	case r.socket < 0:
	case r.sent && (r.received || !open):
		r.close()
	case !open && r.linger == nil:
		r.linger = time.AfterFunc(lingerTime, func() {
			r.loop.mu.Lock()
			defer r.loop.mu.Unlock()
			r.cut()
		})
	}
}

// send passes on the host's bytes, and their end.
func (r *relay) send() {
	data, end := r.stream.Peek()
	if len(data) > 0 {
		if r.full {
			return
		}
		n, errno := rawWrite(r.socket, data)
		r.stream.Discard(n)
		r.loop.crowd.served++
		if errno != 0 && errno != unix.EAGAIN {
			if r.sent = true; errno == unix.ECONNRESET {
				r.reset = errno
			}
			return
		}
		if n < len(data) {
			// Asking again would repeat the event of an app's half-close, without end.
			if r.full = true; r.events&unix.EPOLLOUT == 0 {
				r.ask(unix.EPOLLOUT)
			}
			return
		}
	}
	switch end {
	case nil:
	case io.EOF: //nolint:errorlint // A stream's end is not wrapped.
		r.sent = true
		_, _, _ = unix.RawSyscall(unix.SYS_SHUTDOWN, uintptr(r.socket), unix.SHUT_WR, 0)
	default:
		r.cut()
	}
}

// receive passes on the app's bytes as far as the host has room, and their end.
func (r *relay) receive(share int) {
	for first := true; r.readable && r.socket >= 0; first = false {
		credit, _ := r.stream.Credit()
		if credit == 0 {
			return
		}
		if share <= 0 {
			r.ask(0)
			return
		}
		buffer := r.loop.buffer[:min(credit, share, len(r.loop.buffer))]
		n, errno := rawRead(r.socket, buffer)
		if n == 0 && errno == 0 {
			errno = r.reset
		}
		switch {
		case errno == unix.EAGAIN:
			r.readable = false
		case errno != 0:
			r.stream.Abort(protocol.EncodeError(errno))
			r.close()
		case n == 0:
			r.received, r.readable = true, false
			_ = r.stream.CloseWrite()
		default:
			// This waits only for the port, which the host always reads.
			_, _ = r.stream.Write(buffer[:n])
			r.readable, share = r.odd || n == len(buffer), share-n
			if first {
				r.loop.crowd.served++
			}
		}
	}
}

// ask adds to the events that the socket is watched for, and has those that are due come again.
func (r *relay) ask(events uint32) {
	r.events |= events
	_ = r.loop.watch(unix.EPOLL_CTL_MOD, r.socket, r.events)
}

// cut keeps the app from taking a part of a stream for the whole.
func (r *relay) cut() {
	if r.socket >= 0 {
		resetOnClose(r.socket)
		r.close()
	}
}

func (r *relay) close() {
	if r.linger != nil {
		r.linger.Stop()
	}
	delete(r.loop.relays, int32(r.socket))
	rawClose(r.socket)
	r.socket = -1
	_ = r.stream.Close()
}
