// Package guest is the host's client for the agent that runs as PID 1 in every
// sandbox. All that the agent answers is untrusted.
package guest

import (
	"context"
	"errors"
	"io"

	"github.com/rouse-vm/rouse/guest/channel"
	"github.com/rouse-vm/rouse/guest/protocol"
)

// Client speaks to one guest for one epoch of its channel. A refusal by the
// agent is a *protocol.Error.
type Client struct {
	host *channel.Host
}

// NewClient returns a client on a channel, which stays the caller's to close.
func NewClient(host *channel.Host) *Client { return &Client{host} }

// Done is closed when the channel has ended.
func (c *Client) Done() <-chan struct{} { return c.host.Done() }

// Cut aborts every open stream. Later calls still work.
func (c *Client) Cut() { c.host.Cut() }

// Stream is the stream of a call that carries data. When the agent aborts it,
// reads and writes give a *protocol.Error.
type Stream struct {
	*channel.Stream
}

func (s *Stream) Read(p []byte) (int, error) {
	n, err := s.Stream.Read(p)
	return n, decodeAbort(err)
}

func (s *Stream) Write(p []byte) (int, error) {
	n, err := s.Stream.Write(p)
	return n, decodeAbort(err)
}

func decodeAbort(err error) error {
	if aborted, ok := errors.AsType[*channel.AbortError](err); ok {
		return protocol.DecodeError(aborted.Reason)
	}
	return err
}

// Open makes a call and waits for its reply. ctx bounds only that wait; the
// caller closes the stream.
func Open[Req, Rep any](ctx context.Context, c *Client, call protocol.Call, request Req) (_ *Stream, reply Rep, _ error) {
	stream, err := send(ctx, c, call, request)
	if err == nil {
		reply, err = receive[Rep](ctx, stream)
	}
	if err != nil {
		return nil, reply, err
	}
	return stream, reply, nil
}

func send[Req any](ctx context.Context, c *Client, call protocol.Call, request Req) (*Stream, error) {
	greeting, err := protocol.Append([]byte{byte(call)}, request)
	if err != nil {
		return nil, err
	}
	raw, err := c.host.Open(ctx, greeting)
	return &Stream{raw}, err
}

// receive aborts the stream if it fails.
func receive[Rep any](ctx context.Context, stream *Stream) (reply Rep, err error) {
	stop := context.AfterFunc(ctx, func() { stream.Abort(nil) })
	err = protocol.Receive(stream, &reply)
	if !stop() {
		err = context.Cause(ctx)
	} else if errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	if err != nil {
		stream.Abort(nil)
	}
	return reply, err
}

// Call makes a call that has only a reply.
func Call[Req, Rep any](ctx context.Context, c *Client, call protocol.Call, request Req) (Rep, error) {
	stream, reply, err := Open[Req, Rep](ctx, c, call, request)
	if err == nil {
		_ = stream.Close()
	}
	return reply, err
}
