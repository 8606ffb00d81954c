package channel

import (
	"bytes"
	"encoding/binary"
	"io"
	"net"
	"os"
	"sync"
	"time"
)

// AbortError is the error of a stream that the peer aborted.
type AbortError struct {
	// Reason is what the peer gave to Abort.
	Reason string
}

func (e *AbortError) Error() string { return "the other end aborted the stream" }

// Stream is one connection on a channel. Bytes that arrived before the peer
// closed or aborted it can still be read.
type Stream struct {
	link               *link
	id                 uint32
	readable, writable chan struct{}
	done               chan struct{}

	readMu, writeMu sync.Mutex // one reader and one writer wait at a time

	// Guarded by link.mu.
	buffer                      bytes.Buffer
	window                      int  // the most that may be unacknowledged
	consumed                    int  // read, and not yet credited to the peer
	credit                      int  // what we may still send
	unopened                    bool // the peer has yet to be sent greeting
	greeting                    []byte
	gotEOF, sentEOF             bool
	err                         error // set when the stream leaves link.streams
	readDeadline, writeDeadline time.Time
	changed                     func() // set by Watch
}

// newStream adds a stream. The caller holds mu.
func (l *link) newStream(id uint32) *Stream {
	s := &Stream{
		link: l, id: id, window: initialWindow, credit: initialWindow,
		readable: make(chan struct{}, 1), writable: make(chan struct{}, 1), done: make(chan struct{}),
	}
	l.streams[id] = s
	return s
}

func (s *Stream) receive(data []byte) error {
	if s.gotEOF || s.buffer.Len()+s.consumed+len(data) > s.window {
		return errCorrupt
	}
	s.buffer.Write(data)
	signal(s.readable)
	return nil
}

func (s *Stream) finish(err error) {
	s.err = err
	s.link.grown -= s.window - initialWindow
	delete(s.link.streams, s.id)
	close(s.done)
}

// Read implements net.Conn.
func (s *Stream) Read(p []byte) (int, error) {
	s.readMu.Lock()
	defer s.readMu.Unlock()
	s.link.mu.Lock()
	defer s.link.mu.Unlock()
	for {
		switch {
		case passed(s.readDeadline):
			return 0, os.ErrDeadlineExceeded
		case s.buffer.Len() > 0:
			n, _ := s.buffer.Read(p)
			s.acknowledge(n)
			return n, nil
		case s.gotEOF:
			return 0, io.EOF
		case s.err != nil:
			return 0, s.err
		}
		s.wait(s.readable, nil, s.readDeadline)
	}
}

func (s *Stream) acknowledge(n int) {
	s.consumed += n
	if s.consumed < s.window/2 || s.err != nil || s.gotEOF {
		return
	}
	growth := min(s.window, maxWindow-s.window, windowBudget-s.link.grown)
	s.link.grown += growth
	s.window += growth
	credit := binary.LittleEndian.AppendUint32(nil, uint32(s.consumed+growth))
	s.consumed = 0
	s.link.send(frame{kindCredit, s.id, credit})
}

// Write implements net.Conn. It returns once p is queued.
func (s *Stream) Write(p []byte) (int, error) {
	s.writeMu.Lock()
	defer s.writeMu.Unlock()
	l := s.link
	l.mu.Lock()
	defer l.mu.Unlock()
	written := 0
	for written < len(p) {
		switch {
		case s.err != nil:
			return written, s.err
		case s.sentEOF:
			return written, io.ErrClosedPipe
		case passed(s.writeDeadline):
			return written, os.ErrDeadlineExceeded
		case s.credit == 0:
			s.wait(s.writable, nil, s.writeDeadline)
		case len(l.queue) >= busyQueue:
			if l.room == nil {
				l.room = make(chan struct{})
			}
			s.wait(s.writable, l.room, s.writeDeadline)
		default:
			n := min(len(p)-written, s.credit, maxPayload-len(s.greeting))
			s.sendData(p[written : written+n])
			written += n
		}
	}
	return written, nil
}

// Flush sends the greeting of a prepared stream, unless a Write has.
func (s *Stream) Flush() {
	s.link.mu.Lock()
	defer s.link.mu.Unlock()
	if s.unopened {
		s.sendData(nil)
	}
}

// sendData queues one frame. The caller holds mu.
func (s *Stream) sendData(p []byte) {
	s.credit -= len(p)
	if s.err != nil {
		return
	}
	if s.unopened {
		s.link.send(frame{kindOpen, s.id, append(s.greeting, p...)})
		s.greeting, s.unopened = nil, false
	} else {
		s.link.send(frame{kindData, s.id, p})
	}
}

// wait releases link.mu until something may have changed.
func (s *Stream) wait(changed, room <-chan struct{}, deadline time.Time) {
	s.link.mu.Unlock()
	defer s.link.mu.Lock()
	var expired <-chan time.Time
	if !deadline.IsZero() {
		timer := time.NewTimer(time.Until(deadline))
		defer timer.Stop()
		expired = timer.C
	}
	select {
	case <-changed:
	case <-room:
	case <-s.done:
	case <-expired:
	}
}

func passed(deadline time.Time) bool { return !deadline.IsZero() && time.Until(deadline) <= 0 }

// CloseWrite tells the peer that no more bytes will come. Reading goes on.
func (s *Stream) CloseWrite() error {
	s.Flush()
	s.link.mu.Lock()
	defer s.link.mu.Unlock()
	if s.err == nil && !s.sentEOF {
		s.sentEOF = true
		s.link.send(frame{kindEOF, s.id, nil})
		signal(s.writable)
	}
	return nil
}

// Close ends the stream. The peer reads what was written, and then EOF.
func (s *Stream) Close() error {
	s.link.mu.Lock()
	defer s.link.mu.Unlock()
	s.leave(kindClose, nil, net.ErrClosed)
	return nil
}

// Abort ends the stream. The peer reads what was written, and then an
// AbortError with the reason, unless CloseWrite came first.
func (s *Stream) Abort(reason []byte) {
	s.link.mu.Lock()
	defer s.link.mu.Unlock()
	s.leave(kindAbort, reason[:min(len(reason), maxPayload)], net.ErrClosed)
}

func (s *Stream) leave(how kind, reason []byte, err error) {
	s.buffer = bytes.Buffer{}
	s.gotEOF = false
	if s.err == nil {
		s.finish(err)
		s.link.send(frame{how, s.id, reason})
	}
}

// Done is closed when either end has closed or aborted the stream, or the
// channel has ended. There may still be bytes to read.
func (s *Stream) Done() <-chan struct{} { return s.done }

// Idle reports whether the stream is open both ways with nothing to read.
func (s *Stream) Idle() bool {
	s.link.mu.Lock()
	defer s.link.mu.Unlock()
	return s.err == nil && !s.gotEOF && !s.sentEOF && s.buffer.Len() == 0
}

// SetDeadline implements net.Conn.
func (s *Stream) SetDeadline(t time.Time) error {
	_ = s.SetReadDeadline(t)
	return s.SetWriteDeadline(t)
}

// SetReadDeadline implements net.Conn.
func (s *Stream) SetReadDeadline(t time.Time) error {
	s.link.mu.Lock()
	defer s.link.mu.Unlock()
	s.readDeadline = t
	signal(s.readable)
	return nil
}

// SetWriteDeadline implements net.Conn.
func (s *Stream) SetWriteDeadline(t time.Time) error {
	s.link.mu.Lock()
	defer s.link.mu.Unlock()
	s.writeDeadline = t
	signal(s.writable)
	return nil
}

// LocalAddr implements net.Conn.
func (s *Stream) LocalAddr() net.Addr { return address{} }

// RemoteAddr implements net.Conn.
func (s *Stream) RemoteAddr() net.Addr { return address{} }

type address struct{}

func (address) Network() string { return "channel" }
func (address) String() string  { return "channel" }
