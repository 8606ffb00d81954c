package protocol

import (
	"context"
	"encoding"
	"encoding/binary"
	"fmt"
	"io"
	"time"

	"github.com/rouse-vm/rouse/guest/channel"
)

// Server is the agent's table of calls. The zero value is empty. Register all
// calls before Serve.
type Server struct {
	calls [256]func(context.Context, *channel.Stream) error
	// atOnce has the calls that need no goroutine.
	atOnce [256]func(message []byte, stream *channel.Stream) error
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

// HandleAtOnce registers a call with a short binary request, which is handled before
// anything that the host sent after it. The handler must not wait for the host. The
// stream is aborted with its error, and is otherwise its own to end.
func HandleAtOnce[Req any, P interface {
	*Req
	encoding.BinaryUnmarshaler
}](s *Server, call Call, handle func(Req, *channel.Stream) error) {
	s.atOnce[call] = func(message []byte, stream *channel.Stream) error {
		if len(message) < 4 {
			return errShort
		}
		size := int(binary.LittleEndian.Uint32(message))
		if len(message) < 4+size {
			return errShort
		}
		var request Req
		if err := P(&request).UnmarshalBinary(message[4 : 4+size]); err != nil {
			return err
		}
		stream.Discard(1 + 4 + size)
		return handle(request, stream)
	}
}

// Serve answers calls until the pipe fails.
func (s *Server) Serve(pipe io.ReadWriter) error {
	guest := channel.NewGuest(pipe, s.Answer)
	defer guest.Close()
	return guest.Serve()
}

// Answer takes a new stream from a channel.Guest.
func (s *Server) Answer(stream *channel.Stream) {
	if first, _ := stream.Peek(); len(first) > 0 && s.atOnce[first[0]] != nil {
		guard(stream, func() error { return s.atOnce[first[0]](first[1:], stream) })
		return
	}
	go func() {
		guard(stream, func() error { return s.answer(stream) })
		_ = stream.Close()
	}()
}

// guard aborts a stream if its handler fails.
func guard(stream *channel.Stream, handle func() error) {
	// The agent is PID 1: a panic in one call would end the whole sandbox.
	defer func() {
		if cause := recover(); cause != nil {
			stream.Abort(EncodeError(fmt.Errorf("the agent failed: %v", cause)))
		}
	}()
	if err := handle(); err != nil {
		stream.Abort(EncodeError(err))
	}
}

func (s *Server) answer(stream *channel.Stream) error {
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
