package process

import (
	"context"
	"errors"
	"io"
	"os"
	"syscall"
	"time"

	"github.com/rouse-vm/rouse/guest/protocol"
)

const (
	// lingerTime is how long after an exit those left behind may add to its output.
	lingerTime = 200 * time.Millisecond
	// eofInterval is how often a terminal whose input has ended is told so.
	eofInterval = 250 * time.Millisecond
	// maxPipe is the most that a pipe can hold.
	maxPipe = 1 << 20
	// Buffers start this small and grow when filled, so that quiet processes are cheap.
	firstBuffer = 2 << 10
)

// A sink takes output that has protocol.OutputHeader spare bytes before it.
type sink func(frame []byte)

// expectEOF keeps a daemon that has inherited the output from holding up the exit.
func (s *stdio) expectEOF() {
	deadline := time.Now().Add(lingerTime)
	_, _ = s.stdout.SetReadDeadline(deadline), s.stderr.SetReadDeadline(deadline)
}

// drain passes on all that a child writes to f, and reports whether others still hold it open.
func drain(f *os.File, to sink) (open bool) {
	if err := pump(f, to); !errors.Is(err, os.ErrDeadlineExceeded) {
		return false
	}
	// A slow sink may have left the child's own last words unread.
	_ = f.SetReadDeadline(time.Time{})
	err := pump(io.LimitReader(unwaiting{f}, maxPipe), to)
	return errors.Is(err, syscall.EAGAIN) || errors.Is(err, io.EOF)
}

// unwaiting reads only what is there.
type unwaiting struct{ file *os.File }

func (u unwaiting) Read(p []byte) (n int, err error) {
	err = withFD(u.file, func(fd int) (err error) {
		n, err = syscall.Read(fd, p)
		return err
	})
	if n == 0 && err == nil {
		err = syscall.EPIPE
	}
	return max(n, 0), err
}

// pump returns the error that ended r.
func pump(r io.Reader, to sink) error {
	buffer := make([]byte, protocol.OutputHeader+firstBuffer)
	for {
		n, err := r.Read(buffer[protocol.OutputHeader:])
		if n > 0 {
			to(buffer[:protocol.OutputHeader+n])
		}
		if err != nil {
			return err
		}
		if protocol.OutputHeader+n == len(buffer) && n < protocol.MaxOutput {
			buffer = make([]byte, protocol.OutputHeader+protocol.MaxOutput)
		}
	}
}

// feed copies a session's input to the child, until either is done with it.
func (s *stdio) feed(ctx context.Context, input io.Reader) {
	if s.stdin == nil {
		return
	}
	buffer := make([]byte, firstBuffer)
	for {
		n, err := input.Read(buffer)
		if errors.Is(err, io.EOF) && s.terminal {
			s.typeEOF(ctx)
		} else if errors.Is(err, io.EOF) {
			_ = s.stdin.Close()
		}
		if err != nil || !s.write(ctx, buffer[:n]) {
			return
		}
		if n == firstBuffer && len(buffer) == firstBuffer {
			buffer = make([]byte, 64<<10)
		}
	}
}

// typeEOF presses Ctrl-D until the session ends. One press is not enough: it may
// only end a line, and a shell that is just setting up its line editor loses it.
func (s *stdio) typeEOF(ctx context.Context) {
	const controlD = 4
	for s.write(ctx, []byte{controlD}) {
		select {
		case <-time.After(eofInterval):
		case <-ctx.Done():
			return
		}
	}
}

// write takes turns, so that a child that never reads holds one session's goroutine at most.
func (s *stdio) write(ctx context.Context, p []byte) bool {
	select {
	case s.typing <- struct{}{}:
		defer func() { <-s.typing }()
	case <-ctx.Done():
		return false
	}
	_, err := s.stdin.Write(p)
	return err == nil
}
