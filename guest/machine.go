package guest

import (
	"context"
	"crypto/rand"
	"net"
	"time"

	"github.com/rouse-vm/rouse/guest/protocol"
)

// Resume sets the guest's clock, reseeds its kernel and gives it its identity,
// and then thaws its processes. It may be repeated.
func (c *Client) Resume(ctx context.Context, identity protocol.Identity) (protocol.Resumed, error) {
	request := protocol.Resume{Time: time.Now(), Identity: identity}
	_, _ = rand.Read(request.Seed[:])
	return Call[protocol.Resume, protocol.Resumed](ctx, c, protocol.CallResume, request)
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
