package channel

import (
	"encoding/binary"
	"errors"
	"io"
	"sync"
)

const (
	// MaxStreams is the most streams that one channel carries at a time.
	MaxStreams = 4096

	// A stream's window starts small, so that thousands of stalled ones fit in a
	// small guest, and grows from a shared budget while its reader keeps up.
	initialWindow = 64 << 10
	maxWindow     = 1 << 20
	windowBudget  = 4 << 20

	// Data waits while the queue holds busyQueue bytes, which bounds how long one
	// stream delays the others. Only a peer that has stopped reading can bring
	// it to maxQueue, with frames that never wait.
	busyQueue = 256 << 10
	maxQueue  = 16 << 20
)

var (
	// ErrEnded is the error of a stream whose channel has ended.
	ErrEnded = errors.New("the channel to the sandbox has ended")
	// ErrTooManyStreams refuses a stream past MaxStreams.
	ErrTooManyStreams = errors.New("the sandbox has too many open connections")

	errStuck = errors.New("the other end of the channel has stopped reading")
)

// link is what both ends share: the streams, and the queue to the pipe.
type link struct {
	wake chan struct{} // tells the writer that the queue has frames, or that err is set
	done chan struct{} // closed with err set

	// mu guards the rest, and the state of every stream.
	mu      sync.Mutex
	streams map[uint32]*Stream
	queue   []byte
	room    chan struct{} // if not nil, closed when the queue is next emptied
	grown   int           // how much of windowBudget is in use
	err     error
}

func newLink() *link {
	return &link{wake: make(chan struct{}, 1), done: make(chan struct{}), streams: map[uint32]*Stream{}}
}

// writeLoop is the pipe's only writer, so frames queued together leave together. pace may be nil.
func (l *link) writeLoop(w io.Writer, pace *pace) {
	var batch []byte
	for range l.wake {
		l.mu.Lock()
		if pace != nil {
			pace.gather(l)
		}
		if l.err != nil {
			l.mu.Unlock()
			return
		}
		batch, l.queue = l.queue, batch[:0]
		if l.room != nil {
			close(l.room)
			l.room = nil
		}
		l.mu.Unlock()
		if len(batch) == 0 {
			continue
		}
		if _, err := w.Write(batch); err != nil {
			l.end(err)
			return
		}
	}
}

// send queues a frame. The caller holds mu.
func (l *link) send(f frame) {
	if len(l.queue) > maxQueue {
		l.endLocked(errStuck)
	}
	if l.err == nil {
		l.queue = f.appendTo(l.queue)
		signal(l.wake)
	}
}

func (l *link) end(err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.endLocked(err)
}

func (l *link) endLocked(err error) {
	if l.err == nil {
		l.err = err
		l.dropStreams()
		close(l.done)
		signal(l.wake)
	}
}

// dropStreams fails every stream without telling the peer. The caller holds mu.
func (l *link) dropStreams() {
	for _, s := range l.streams {
		s.finish(ErrEnded)
	}
}

// deliver hands a frame to its stream. The caller holds mu.
func (l *link) deliver(f frame) error {
	if f.kind < kindData || f.kind > kindAbort {
		return errCorrupt
	}
	s := l.streams[f.stream]
	if s == nil {
		// The frame crossed our close on its way.
		return nil
	}
	switch f.kind {
	case kindData:
		return s.receive(f.payload)
	case kindCredit:
		if len(f.payload) != 4 {
			return errCorrupt
		}
		s.credit += int(binary.LittleEndian.Uint32(f.payload))
		signal(s.writable)
	case kindEOF:
		s.gotEOF = true
		signal(s.readable)
	case kindClose:
		s.gotEOF = true
		s.finish(io.ErrClosedPipe)
	default:
		s.finish(&AbortError{Reason: string(f.payload)})
	}
	return nil
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
