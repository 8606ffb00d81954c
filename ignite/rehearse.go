package ignite

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"time"

	"github.com/rouse-vm/rouse/guest"
	"github.com/rouse-vm/rouse/guest/channel"
	"github.com/rouse-vm/rouse/guest/protocol"
	"github.com/rouse-vm/rouse/guest/standin"
	"github.com/rouse-vm/rouse/ignite/vmm"
	"github.com/rouse-vm/rouse/internal/driver"
)

// rehearsal takes a throwaway guest through a create, a park and a fork, so that the
// emulator has translated the kernel's and the agent's code for them.
type rehearsal struct {
	vmm   *vmm.VMM
	host  *channel.Host
	agent *guest.Client
}

func rehearse(ctx context.Context, v *vmm.VMM, yield func() error) (err error) {
	r := &rehearsal{vmm: v}
	r.connect()
	defer func() {
		if err != nil {
			_ = r.host.Close()
		}
	}()
	for _, step := range []func(context.Context) error{
		r.resume("first", "192.0.2.1"), r.boot, r.start, r.visit, r.visitAhead, r.park,
		r.resume("second", "192.0.2.2"), r.visitAhead, r.detach,
	} {
		if err := yield(); err != nil {
			return err
		}
		if err := r.perform(ctx, step); err != nil {
			return err
		}
	}
	return nil
}

// perform leaves the guest paused, so that it uses no core and its clock stands still.
func (r *rehearsal) perform(ctx context.Context, step func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, driver.StepTime)
	defer cancel()
	if err := r.vmm.Control.Continue(ctx); err != nil {
		return err
	}
	return errors.Join(step(ctx), r.vmm.Control.Stop(ctx))
}

func (r *rehearsal) connect() {
	r.host = channel.Connect(r.vmm.Pipe, true)
	r.agent = guest.NewClient(r.host)
}

func (r *rehearsal) resume(name, address string) func(context.Context) error {
	return func(ctx context.Context) error {
		_, err := r.agent.Resume(ctx, protocol.Identity{Hostname: name, Address: netip.MustParseAddr(address)})
		return err
	}
}

func (r *rehearsal) boot(ctx context.Context) error { return r.agent.Boot(ctx) }

func (r *rehearsal) start(ctx context.Context) error {
	return r.agent.Start(ctx, protocol.Command{Args: []string{standin.Program}})
}

func (r *rehearsal) visit(ctx context.Context) error {
	conn, err := r.agent.Dial(ctx, standin.Port, driver.StepTime)
	if err != nil {
		return err
	}
	return r.exchange(ctx, conn)
}

func (r *rehearsal) visitAhead(ctx context.Context) error {
	conn, err := r.agent.DialAhead(standin.Port)
	if err == nil {
		err = r.exchange(ctx, conn)
	}
	if guest.Declined(err) {
		return r.visit(ctx)
	}
	return err
}

func (r *rehearsal) exchange(ctx context.Context, conn net.Conn) (err error) {
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now()) })()
	// The host always has such a call open, and gives it up at a park.
	go func(agent *guest.Client) { _ = agent.AwaitNews(ctx) }(r.agent)
	line := []byte("GET / HTTP/1.1\r\n")
	if _, err = conn.Write(line); err == nil {
		_, err = io.ReadFull(conn, line)
	}
	if err != nil {
		return err
	}
	_, _, err = r.agent.Pull(ctx, protocol.Pull{Cursors: []protocol.Cursor{{ID: protocol.MainID}}})
	return err
}

func (r *rehearsal) park(ctx context.Context) error {
	if err := errors.Join(r.agent.Freeze(ctx), r.agent.HangUp(ctx), r.detach(ctx)); err != nil {
		return err
	}
	r.connect()
	return nil
}

func (r *rehearsal) detach(ctx context.Context) error { return r.host.Detach(ctx) }
