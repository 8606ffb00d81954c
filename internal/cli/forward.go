package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/internal/splice"
)

const (
	// outageLimit is how long a connection waits for a server that is restarting.
	outageLimit = time.Minute
	outagePause = 200 * time.Millisecond
	// aheadLimit is how long a port that has served a connection is trusted to take the next.
	aheadLimit = time.Second
)

// forward is one local address and the port that it leads to.
type forward struct {
	Local     netip.AddrPort `json:"local"`
	SandboxID string         `json:"sandbox_id"`
	Port      uint16         `json:"port"`

	listener *net.TCPListener
	// served is when a connection last ended well.
	served atomic.Pointer[time.Time]
}

// parseForward reads [LOCAL:]PORT. A LOCAL that is empty or 0 is any free port.
func parseForward(text string) (local, port uint16, err error) {
	first, second, both := strings.Cut(text, ":")
	if !both {
		second = first
	}
	if port, err = api.ParsePortNumber(second); err != nil {
		return 0, 0, fmt.Errorf("%.64q is not [LOCAL:]PORT, each a number from 1 to 65535", text)
	}
	if first = strings.TrimSpace(first); first != "" && first != "0" {
		local, err = api.ParsePortNumber(first)
	}
	return local, port, err
}

func (a *app) portForwardCommand() *cobra.Command {
	address := netip.AddrFrom4([4]byte{127, 0, 0, 1})
	cmd := &cobra.Command{
		Use:   "port-forward SB [LOCAL:]PORT...",
		Short: "Reach a sandbox's TCP ports from this machine",
		Long: `Reach TCP ports on a sandbox's loopback from this machine's, until Ctrl-C.

The ports need not be open. Each connection wakes the sandbox and keeps it awake;
with none, it parks as usual. A LOCAL of 0 takes any free port.`,
		Example: `  rouse port-forward db 5432
  rouse port-forward web 3000:8080 0:9229`,
		Args:              cobra.MinimumNArgs(2),
		ValidArgsFunction: a.completePorts,
		RunE: a.withClient(func(ctx context.Context, client *api.Client, args []string) error {
			forwards, err := listenForForwards(address, args[1:])
			for _, f := range forwards {
				defer f.listener.Close()
			}
			if err != nil {
				return err
			}
			return a.portForward(ctx, client, args[0], forwards)
		}),
	}
	valueFlag(cmd.Flags(), &address, "address", "listen on `IP`, where anyone who reaches it needs no token, and not on 127.0.0.1", netip.ParseAddr)
	return cmd
}

// listenForForwards returns the listeners that it has opened, even with an error.
func listenForForwards(address netip.Addr, specs []string) (forwards []*forward, err error) {
	network := "tcp"
	if address.Is4() {
		network = "tcp4"
	}
	for _, spec := range specs {
		local, port, err := parseForward(spec)
		if err != nil {
			return forwards, usageErrorf("%v", err)
		}
		listener, err := net.ListenTCP(network, net.TCPAddrFromAddrPort(netip.AddrPortFrom(address, local)))
		if err != nil {
			return forwards, fmt.Errorf("%w; LOCAL:%d takes another local port, and 0:%[2]d any free one", err, port)
		}
		local = uint16(listener.Addr().(*net.TCPAddr).Port)
		forwards = append(forwards, &forward{Local: netip.AddrPortFrom(address, local), Port: port, listener: listener})
	}
	return forwards, nil
}

func (a *app) portForward(ctx context.Context, client *api.Client, ref string, forwards []*forward) error {
	var target api.TunnelTarget
	for _, f := range forwards {
		var err error
		// From here on by ID, so that a rename breaks nothing and a name's next owner gets nothing.
		if target, err = client.PrepareDial(ctx, cmp.Or(target.ID, ref), f.Port); err != nil {
			return err
		}
		f.SandboxID = target.ID
	}
	if a.json {
		_ = printJSON(a, forwards)
	}
	serving, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	forwarder := &forwarder{app: a, client: client, stop: stop}
	for _, f := range forwards {
		if !a.json {
			_ = a.printf("Forwarding %s to port %d of %s", f.Local, f.Port, cmp.Or(target.Name, target.ID))
		}
		forwarder.work.Go(func() { forwarder.accept(serving, f) })
	}
	forwarder.work.Wait()
	if ctx.Err() != nil {
		return nil // Ctrl-C is how it is meant to end.
	}
	return context.Cause(serving)
}

// forwarder serves the connections of one port-forward. It holds nothing on the
// server between them, and so outlives parks and restarts.
type forwarder struct {
	app    *app
	client *api.Client
	stop   context.CancelCauseFunc
	work   sync.WaitGroup
	noting sync.Mutex
}

func (w *forwarder) accept(ctx context.Context, f *forward) {
	defer context.AfterFunc(ctx, func() { _ = f.listener.Close() })()
	for {
		conn, err := f.listener.AcceptTCP()
		switch {
		case errors.Is(err, net.ErrClosed):
			return
		case err != nil:
			w.note(f, err)
			time.Sleep(outagePause)
		default:
			w.work.Go(func() { w.serve(ctx, f, conn) })
		}
	}
}

func (w *forwarder) serve(ctx context.Context, f *forward, conn *net.TCPConn) {
	tunnel, err := w.dial(ctx, f)
	switch {
	case err != nil:
		splice.Reset(conn, err)
	case splice.Join(ctx, conn, tunnel) != nil:
		err = tunnel.Err()
	default:
		f.served.Store(new(time.Now()))
	}
	switch code := api.CodeOf(err); {
	case code == api.CodeRemoved, code == api.CodeNotFound, code == api.CodeUnauthorized:
		// No later connection can fare better.
		w.stop(err)
	case err != nil && ctx.Err() == nil:
		w.note(f, err)
	}
}

func (w *forwarder) dial(ctx context.Context, f *forward) (*api.Tunnel, error) {
	deadline := time.Now().Add(outageLimit)
	for {
		dial := w.client.Dial
		if served := f.served.Load(); served != nil && time.Since(*served) < aheadLimit {
			dial = w.client.DialAhead
		}
		tunnel, err := dial(ctx, f.SandboxID, f.Port)
		if api.CodeOf(err) != api.CodeUnavailable || time.Now().After(deadline) {
			return tunnel, err
		}
		select {
		case <-time.After(outagePause):
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}

func (w *forwarder) note(f *forward, err error) {
	w.noting.Lock()
	defer w.noting.Unlock()
	w.app.notef("rouse: a connection to port %d failed: %v", f.Port, err)
}
