// Package splice joins two connections so that each behaves as the other's TCP
// peer would: a half-close arrives as a half-close, and a failure as a reset.
package splice

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

// halfOpenSilence is how long a connection may carry nothing once one side has
// closed. Without it, an app that never closes would keep its sandbox awake for good.
const halfOpenSilence = 10 * time.Minute

var errHalfOpen = fmt.Errorf("one side had closed, and the other was silent for %s", halfOpenSilence)

// Conn is a connection with half-close. If it has a method Done() <-chan struct{},
// that tells when its peer has gone both ways.
type Conn interface {
	io.ReadWriteCloser
	CloseWrite() error
}

// Join copies both ways until both have ended, and closes a and b. If one fails, or
// ctx ends, it resets both and returns the cause.
func Join(ctx context.Context, a, b Conn) error {
	if err := copyBoth(ctx, a, b); err != nil {
		Reset(a, err)
		Reset(b, err)
		return err
	}
	_, _ = a.Close(), b.Close()
	return nil
}

// Reset ends a connection so that its peer cannot take a part for the whole.
func Reset(conn io.Closer, reason error) {
	switch conn := conn.(type) {
	case *net.TCPConn:
		_ = conn.SetLinger(0)
	case interface{ Cut(error) }:
		conn.Cut(reason)
		return
	case interface{ Abort([]byte) }:
		conn.Abort(nil)
	}
	_ = conn.Close()
}

// ending is how one direction ended.
type ending struct {
	err error
	// sourceGone may be set if all that the source sent has been passed on.
	sourceGone <-chan struct{}
}

func copyBoth(ctx context.Context, a, b Conn) error {
	var moved atomic.Int64
	endings := make(chan ending, 2)
	go func() { endings <- pour(a, b, &moved) }()
	go func() { endings <- pour(b, a, &moved) }()

	var first ending
	select {
	case first = <-endings:
	case <-ctx.Done():
		first.err = context.Cause(ctx)
	}
	if first.err != nil {
		return first.err
	}
	silence := time.NewTimer(halfOpenSilence)
	defer silence.Stop()
	for {
		select {
		case second := <-endings:
			return second.err
		case <-first.sourceGone:
			return nil
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-silence.C:
			left := halfOpenSilence - time.Since(time.Unix(0, moved.Load()))
			if left <= 0 {
				return errHalfOpen
			}
			silence.Reset(left)
		}
	}
}

var buffers = sync.Pool{New: func() any { return new([64 << 10]byte) }}

// pour copies one direction, and notes the time of each write in moved.
func pour(to, from Conn, moved *atomic.Int64) ending {
	buffer := buffers.Get().(*[64 << 10]byte)
	defer buffers.Put(buffer)
	for {
		n, readErr := from.Read(buffer[:])
		if n > 0 {
			if _, err := to.Write(buffer[:n]); errors.Is(err, syscall.ECONNRESET) {
				// A socket reports its reset once, so the other direction will see only EOF.
				return ending{err: err}
			} else if err != nil {
				// The other direction still has its last words to deliver, or the cause to find.
				return ending{}
			}
			moved.Store(time.Now().UnixNano())
		}
		if errors.Is(readErr, io.EOF) {
			_ = to.CloseWrite()
			if watched, ok := from.(interface{ Done() <-chan struct{} }); ok {
				return ending{sourceGone: watched.Done()}
			}
			return ending{}
		}
		if readErr != nil {
			return ending{err: readErr}
		}
	}
}
