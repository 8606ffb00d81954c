package protocol

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/rouse-vm/rouse/guest/channel"
)

// Server is the agent's table of calls. The zero value is empty. Register all
// calls before Serve.
type Server struct {
	calls [256]func(context.Context, *channel.Stream) error
}

// Handle registers a call that has one reply. ctx ends when the host gives up.
func Handle[Req, Rep any](s *Server, call Call, handle func(context.Context, Req) (Rep, error)) {
	HandleStream(s, call, func(ctx context.Context, request Req, stream *channel.Stream) error {
		reply, err := handle(ctx, request)
		if err != nil {
			return err
		}
		return Send(stream, reply)
	})
}

// HandleStream registers a call that carries data. The handler must Send its
// reply before any other bytes. When it returns, the stream is closed, or
// aborted with its error. ctx ends when the host has closed or aborted the
// stream, which may still have bytes to read.
func HandleStream[Req any](s *Server, call Call, handle func(context.Context, Req, *channel.Stream) error) {
	s.calls[call] = func(ctx context.Context, stream *channel.Stream) error {
		var request Req
		if err := Receive(stream, &request); err != nil {
			return err
		}
		return handle(ctx, request, stream)
	}
}

// Serve answers calls until the pipe fails.
func (s *Server) Serve(pipe io.ReadWriter) error {
	return channel.Serve(pipe, func(stream *channel.Stream) {
		if err := s.answer(stream); err != nil {
			stream.Abort(EncodeError(err))
		}
		_ = stream.Close()
	})
}

func (s *Server) answer(stream *channel.Stream) (err error) {
	// The agent is PID 1: a panic in one call would end the whole sandbox.
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("the agent failed: %v", cause)
		}
	}()
	var call [1]byte
	if _, err := io.ReadFull(stream, call[:]); err != nil {
		return err
	}
	handle := s.calls[call[0]]
	if handle == nil {
		return &Error{FaultUnsupported, "this sandbox's agent is too old for that; park it without memory and wake it to get the current one"}
	}
	return handle(streamContext{stream}, stream)
}

// streamContext is a context that ends with a stream, at no cost in goroutines.
type streamContext struct{ stream *channel.Stream }

func (c streamContext) Done() <-chan struct{}     { return c.stream.Done() }
func (streamContext) Deadline() (time.Time, bool) { return time.Time{}, false }
func (streamContext) Value(any) any               { return nil }

func (c streamContext) Err() error {
	select {
	case <-c.stream.Done():
		return context.Canceled
	default:
		return nil
	}
}
