package guest

import (
	"context"
	"crypto/rand"
	"errors"
	"net"
	"time"

	"github.com/rouse-vm/rouse/guest/protocol"
)

// Resume sets the guest's clock, reseeds its kernel and gives it its identity,
// and then thaws its processes. It may be repeated.
func (c *Client) Resume(ctx context.Context, identity protocol.Identity) (protocol.Resumed, error) {
	return c.BeginResume(identity)(ctx)
}

// BeginResume is Resume in two steps. The agent has done it before it looks at any later
// call, so those need not wait for its answer. The caller must call await.
func (c *Client) BeginResume(identity protocol.Identity) (await func(context.Context) (protocol.Resumed, error)) {
	request := protocol.Resume{Time: time.Now(), Identity: identity}
	_, _ = rand.Read(request.Seed[:])
	// So short a request never waits.
	stream, err := send(context.Background(), c, protocol.CallResume, request)
	return func(ctx context.Context) (protocol.Resumed, error) {
		if err != nil {
			return protocol.Resumed{}, err
		}
		defer stream.Close()
		return receive[protocol.Resumed](ctx, stream)
	}
}

// Boot mounts the sandbox's root file system. It starts nothing.
func (c *Client) Boot(ctx context.Context) error { return c.ask(ctx, protocol.CallBoot) }

// Freeze stops every process but the agent until Resume, and then syncs.
func (c *Client) Freeze(ctx context.Context) error { return c.ask(ctx, protocol.CallFreeze) }

// HangUp resets the guest's TCP connections to other hosts.
func (c *Client) HangUp(ctx context.Context) error { return c.ask(ctx, protocol.CallHangUp) }

// Sync writes the guest's cached writes to its disk.
func (c *Client) Sync(ctx context.Context) error { return c.ask(ctx, protocol.CallSync) }

// Unmount leaves the disk clean and read-only, before the guest is stopped.
func (c *Client) Unmount(ctx context.Context) error { return c.ask(ctx, protocol.CallUnmount) }

func (c *Client) ask(ctx context.Context, call protocol.Call) error {
	_, err := Call[protocol.None, protocol.None](ctx, c, call, protocol.None{})
	return err
}

// Dial connects to a port on the guest's loopback, and waits that long for it to
// listen. After that the error has protocol.FaultNotListening. The connection is
// a *Stream.
func (c *Client) Dial(ctx context.Context, port uint16, wait time.Duration) (net.Conn, error) {
	stream, _, err := Open[protocol.Dial, protocol.None](ctx, c, protocol.CallDial, protocol.Dial{Port: port, Wait: wait})
	if err != nil {
		return nil, err
	}
	return stream, nil
}

// DialAhead is Dial without the round trip: what is first written leaves with the call.
// The caller must write at once. If the port cannot take a connection at once, the stream
// fails with an error that is Declined, and the caller can send the same bytes after a Dial.
func (c *Client) DialAhead(port uint16) (*Stream, error) {
	return c.prepareDial(protocol.CallDialAhead, protocol.Dial{Port: port})
}

// BeginDial is Dial in two steps. The call leaves with the stream's first Write or its Flush,
// and what is written waits in the guest for the port. AwaitDial must come before any Read.
func (c *Client) BeginDial(port uint16, wait time.Duration) (*Stream, error) {
	return c.prepareDial(protocol.CallDial, protocol.Dial{Port: port, Wait: wait})
}

// AwaitDial returns the outcome of BeginDial.
func (s *Stream) AwaitDial(ctx context.Context) error {
	_, err := receive[protocol.None](ctx, s)
	return err
}

func (c *Client) prepareDial(call protocol.Call, request protocol.Dial) (*Stream, error) {
	greeting, _ := protocol.Append([]byte{byte(call)}, request)
	raw, err := c.host.Prepare(greeting)
	if err != nil {
		return nil, err
	}
	return &Stream{raw}, nil
}

// Declined reports whether an error of DialAhead's stream says that no app has seen any of it.
func Declined(err error) bool {
	refusal, ok := errors.AsType[*protocol.Error](err)
	return ok && (refusal.Fault == protocol.FaultDeclined || refusal.Fault == protocol.FaultUnsupported)
}
