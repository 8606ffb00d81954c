package guest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/rouse-vm/rouse/guest/protocol"
)

const (
	// maxTransfer is the most that one call about files takes from a guest.
	maxTransfer = 64 << 30
	// maxSilence is how long such a call waits for a guest to make progress. It
	// covers the removal or sync of a large tree on an emulated CPU.
	maxSilence = 10 * time.Minute

	uploadBuffer = 256 << 10
)

var (
	errSilent   = fmt.Errorf("the sandbox made no progress for %s: %w", maxSilence, context.DeadlineExceeded)
	errOversize = &protocol.Error{Fault: protocol.FaultLimit, Message: fmt.Sprintf("one transfer may have at most %d GiB", maxTransfer>>30)}
	errOverrun  = errors.New("the sandbox sent more than it announced")
)

// transfer is the stream of a call about files, bounded in size and silence.
type transfer struct {
	ctx    context.Context
	stream *Stream
	stop   func() bool
	left   int64 // the most that may still be read
	exact  bool  // and no less
}

func openTransfer[Rep, Req any](ctx context.Context, c *Client, call protocol.Call, request Req) (*transfer, Rep, error) {
	opening, cancel := context.WithTimeoutCause(ctx, maxSilence, errSilent)
	defer cancel()
	stream, reply, err := Open[Req, Rep](opening, c, call, request)
	if err != nil {
		return nil, reply, err
	}
	stop := context.AfterFunc(ctx, func() { stream.Abort(nil) })
	return &transfer{ctx: ctx, stream: stream, stop: stop, left: maxTransfer}, reply, nil
}

// expect makes any other number of bytes than size an error.
func (t *transfer) expect(size int64) error {
	if size > t.left {
		return errOversize
	}
	t.left, t.exact = size, true
	return nil
}

func (t *transfer) Read(p []byte) (int, error) {
	_ = t.stream.SetReadDeadline(time.Now().Add(maxSilence))
	n, err := t.stream.Read(p)
	t.left -= int64(n)
	switch {
	case t.left < 0 && t.exact:
		return 0, errOverrun
	case t.left < 0:
		return 0, errOversize
	case errors.Is(err, io.EOF) && t.exact && t.left > 0:
		return n, io.ErrUnexpectedEOF
	}
	return n, t.explain(err)
}

func (t *transfer) Write(p []byte) (int, error) {
	_ = t.stream.SetWriteDeadline(time.Now().Add(maxSilence))
	n, err := t.stream.Write(p)
	return n, t.explain(err)
}

func (t *transfer) explain(err error) error {
	switch {
	case err == nil || errors.Is(err, io.EOF):
		return err
	case t.ctx.Err() != nil:
		return context.Cause(t.ctx)
	case errors.Is(err, os.ErrDeadlineExceeded):
		return errSilent
	default:
		return err
	}
}

// Close aborts, so that the agent never takes a part of an upload for the whole.
func (t *transfer) Close() error {
	t.stop()
	t.stream.Abort(nil)
	return nil
}

func callFiles[Rep, Req any](ctx context.Context, c *Client, call protocol.Call, request Req) (Rep, error) {
	t, reply, err := openTransfer[Rep](ctx, c, call, request)
	if err == nil {
		_ = t.Close()
	}
	return reply, err
}

// upload reads content only once the agent has accepted the request, and
// returns the message that the agent sends after its end.
func upload[Rep, Req any](ctx context.Context, c *Client, call protocol.Call, request Req, content io.Reader) (Rep, error) {
	var reply Rep
	t, _, err := openTransfer[protocol.None](ctx, c, call, request)
	if err != nil {
		return reply, err
	}
	defer t.Close()
	if _, err := io.CopyBuffer(t, struct{ io.Reader }{content}, make([]byte, uploadBuffer)); err != nil {
		return reply, err
	}
	_ = t.stream.CloseWrite()
	if err = protocol.Receive(t, &reply); errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	return reply, err
}
