package channel

import (
	"bufio"
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"slices"
	"sync"
)

// maxStale bounds the bytes of older epochs that the host skips.
const maxStale = 4 << 20

var errNoHello = errors.New("the guest did not answer the channel's hello")

// Host is the host's end of one epoch. Only it opens streams.
type Host struct {
	link  *link
	pipe  io.ReadWriteCloser
	loops sync.WaitGroup

	// Guarded by link.mu.
	pace     pace
	lastID   uint32
	leaving  bool
	detached bool
}

// Connect starts an epoch on pipe, and returns without waiting for the guest.
// clean says that the guest is between frames, because it is new or its last
// epoch ended with Detach; that spares it the padding.
func Connect(pipe io.ReadWriteCloser, clean bool) *Host {
	h := &Host{link: newLink(), pipe: pipe}
	hello := frame{kind: kindHello, payload: make([]byte, nonceSize)}
	_, _ = rand.Read(hello.payload)
	if !clean {
		h.link.queue = make([]byte, maxFrame)
	}
	h.link.send(hello)
	h.loops.Go(func() { h.link.writeLoop(pipe, &h.pace) })
	h.loops.Go(func() { h.link.end(h.readLoop(hello.appendTo(nil))) })
	return h
}

func (h *Host) readLoop(hello []byte) error {
	r := bufio.NewReaderSize(h.pipe, 2*maxFrame)
	if err := skipPast(r, hello); err != nil {
		return err
	}
	for {
		f, err := readFrame(r)
		if err != nil {
			return err
		}
		if err := h.handle(f); err != nil {
			return err
		}
	}
}

func (h *Host) handle(f frame) error {
	h.link.mu.Lock()
	defer h.link.mu.Unlock()
	h.pace.heard()
	if f.kind == kindBye && h.leaving {
		h.detached = true
		return ErrEnded
	}
	return h.link.deliver(f)
}

func skipPast(r *bufio.Reader, marker []byte) error {
	for skipped := 0; skipped < maxStale; {
		if _, err := r.Peek(len(marker)); err != nil {
			return err
		}
		buffered, _ := r.Peek(r.Buffered())
		if at := bytes.Index(buffered, marker); at >= 0 {
			_, err := r.Discard(at + len(marker))
			return err
		}
		n, _ := r.Discard(len(buffered) - len(marker) + 1)
		skipped += n
	}
	return errNoHello
}

// Open starts a stream whose first bytes are greeting. It waits only if the
// greeting is too long for one frame.
func (h *Host) Open(ctx context.Context, greeting []byte) (*Stream, error) {
	first := min(len(greeting), maxPayload)
	s, err := h.Prepare(greeting[:first])
	if err != nil {
		return nil, err
	}
	s.Flush()
	if first == len(greeting) {
		return s, nil
	}
	defer context.AfterFunc(ctx, func() { s.Abort(nil) })()
	// A refusal by the guest is better told by the first read.
	_, _ = s.Write(greeting[first:])
	return s, nil
}

// Prepare is Open for a greeting that fits a frame, and that leaves with the first Write or a Flush.
// Until then the guest knows nothing of the stream.
func (h *Host) Prepare(greeting []byte) (*Stream, error) {
	l := h.link
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.err != nil || h.leaving {
		return nil, ErrEnded
	}
	if len(l.streams) >= MaxStreams {
		return nil, ErrTooManyStreams
	}
	for h.lastID++; l.streams[h.lastID] != nil; {
		h.lastID++
	}
	s := l.newStream(h.lastID)
	s.credit -= len(greeting)
	s.greeting, s.unopened = slices.Clip(greeting), true
	return s, nil
}

// Cut aborts every open stream. New ones can still be opened.
func (h *Host) Cut() {
	h.link.mu.Lock()
	defer h.link.mu.Unlock()
	for _, s := range h.link.streams {
		s.finish(ErrEnded)
		h.link.send(frame{kindAbort, s.id, nil})
	}
}

// Detach ends the epoch and leaves the pipe open, empty and clean for the next
// Connect. If the guest does not agree in time, it closes the pipe.
func (h *Host) Detach(ctx context.Context) error {
	h.link.mu.Lock()
	h.leaving = true
	h.link.dropStreams()
	h.link.send(frame{kind: kindBye})
	h.link.mu.Unlock()

	// A guest can answer a bye that it has not read, and leave the writer stuck.
	stop := context.AfterFunc(ctx, func() { _ = h.pipe.Close() })
	<-h.link.done
	if h.Err() == nil {
		h.loops.Wait()
	}
	if stop() && h.Err() == nil {
		return nil
	}
	_ = h.Close()
	return errors.Join(ctx.Err(), h.Err())
}

// Close ends the epoch and closes the pipe.
func (h *Host) Close() error {
	h.link.end(ErrEnded)
	err := h.pipe.Close()
	h.loops.Wait()
	return err
}

// Done is closed when the epoch has ended.
func (h *Host) Done() <-chan struct{} { return h.link.done }

// Err is why the epoch ended. It is nil before that, and after a Detach.
func (h *Host) Err() error {
	h.link.mu.Lock()
	defer h.link.mu.Unlock()
	if h.detached {
		return nil
	}
	return h.link.err
}
