package channel

import (
	"bufio"
	"errors"
	"io"
)

// Serve is the guest's end of the channel, through all epochs. It runs handle
// in a goroutine for each stream, and returns when the pipe fails.
func Serve(pipe io.ReadWriter, handle func(*Stream)) error {
	l := newLink()
	go l.writeLoop(pipe)
	r := bufio.NewReaderSize(pipe, 4*maxFrame)
	for {
		f, err := readFrame(r)
		switch {
		case errors.Is(err, errCorrupt):
			// An epoch was cut here, and the next hello follows.
		case err != nil:
			l.end(err)
			return err
		default:
			l.serve(f, handle)
		}
	}
}

func (l *link) serve(f frame, handle func(*Stream)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch f.kind {
	case kindHello:
		l.queue = l.queue[:0]
		fallthrough
	case kindBye:
		// The queue stays: it may still hold this epoch's hello.
		l.dropStreams()
		l.send(f)
	case kindOpen:
		if l.streams[f.stream] == nil {
			s := l.newStream(f.stream)
			_ = s.receive(f.payload)
			go handle(s)
		}
	default:
		// The host is trusted, so a frame that makes no sense is from a newer one.
		_ = l.deliver(f)
	}
}
