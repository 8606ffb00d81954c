package channel

import (
	"bufio"
	"io"
)

// Guest is the guest's end of the channel, through all epochs.
type Guest struct {
	link   *link
	reader *bufio.Reader
	opened func(*Stream)
}

// NewGuest returns an end that Serve must drive. Serve itself calls opened for each
// new stream, before it looks at the next frame, so opened must not wait for the host.
func NewGuest(pipe io.ReadWriter, opened func(*Stream)) *Guest {
	g := &Guest{newLink(), bufio.NewReaderSize(pipe, 4*maxFrame), opened}
	go g.link.writeLoop(pipe, nil)
	return g
}

// Serve handles frames until reading the pipe fails. If that was only because it is
// empty for now, Serve can be called again, and loses nothing.
func (g *Guest) Serve() error {
	for {
		f, err := readFrame(g.reader)
		switch err {
		case nil:
			if s := g.link.serve(f); s != nil {
				g.opened(s)
			}
		case errCorrupt, errCut: //nolint:errorlint // This is on the wake path, and readFrame wraps nothing.
			// An epoch was cut here, and the next hello follows.
		default:
			return err
		}
	}
}

// Close fails all streams. It leaves the pipe open.
func (g *Guest) Close() { g.link.end(ErrEnded) }

// serve returns the stream that a frame opens, if it does.
func (l *link) serve(f frame) (opened *Stream) {
	l.mu.Lock()
	defer l.mu.Unlock()
	s := l.streams[f.stream]
	switch f.kind {
	case kindHello:
		l.queue = l.queue[:0]
		fallthrough
	case kindBye:
		for _, s := range l.streams {
			s.tell()
		}
		// The queue stays: it may still hold this epoch's hello.
		l.dropStreams()
		l.send(f)
	case kindOpen:
		if s == nil {
			opened = l.newStream(f.stream)
			_ = opened.receive(f.payload)
		}
	default:
		// The host is trusted, so a frame that makes no sense is from a newer one.
		if l.deliver(f) == nil && s != nil {
			s.tell()
		}
	}
	return opened
}
