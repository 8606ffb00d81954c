// Command rouse-egress is the daemon in which the guests' network ends. roused
// starts it, and tells it of the sandboxes over its control socket.
package main

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/rouse-vm/rouse/egress"
	"github.com/rouse-vm/rouse/egress/control"
	"github.com/rouse-vm/rouse/egress/resolver"
	"github.com/rouse-vm/rouse/internal/logging"
	"github.com/rouse-vm/rouse/internal/unixsock"
	"github.com/rouse-vm/rouse/internal/version"
)

type options struct {
	socket    string
	socketFD  int
	subnet    string
	upstreams []string
	log       logging.Options
}

func main() {
	ctx, restoreSignals := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, restoreSignals)

	var o options
	command := &cobra.Command{
		Use:           "rouse-egress",
		Short:         "Carry the traffic that sandboxes' network policies allow",
		Version:       version.String(),
		Args:          cobra.NoArgs,
		RunE:          func(*cobra.Command, []string) error { return o.run(ctx) },
		SilenceErrors: true, SilenceUsage: true,
		CompletionOptions: cobra.CompletionOptions{DisableDefaultCmd: true},
	}
	flags := command.Flags()
	flags.StringVar(&o.socket, "socket", "", "listen for roused on a unix socket at this `path`")
	flags.IntVar(&o.socketFD, "socket-fd", 0, "listen on the inherited socket with this descriptor `number`")
	flags.StringVar(&o.subnet, "subnet", "10.88.0.0/16", "the `block` of the sandboxes' addresses")
	flags.StringSliceVar(&o.upstreams, "dns-upstream", nil, "look allowed names up at this `HOST:PORT`, or IP; repeatable (default: the servers in /etc/resolv.conf)")
	o.log.Register(flags)
	command.MarkFlagsOneRequired("socket", "socket-fd")
	command.MarkFlagsMutuallyExclusive("socket", "socket-fd")
	if err := command.Execute(); err != nil {
		fmt.Fprintln(os.Stderr, "rouse-egress:", err)
		os.Exit(1)
	}
}

func (o options) run(ctx context.Context) error {
	log, err := o.log.Open()
	if err != nil {
		return err
	}
	subnet, err := netip.ParsePrefix(o.subnet)
	if err != nil || !subnet.Addr().Is4() || !subnet.Addr().IsPrivate() {
		return fmt.Errorf("--subnet: %q is not a private IPv4 block such as 10.88.0.0/16", o.subnet)
	}
	upstream := resolver.FromFile("/etc/resolv.conf")
	if len(o.upstreams) > 0 {
		if upstream, err = resolver.FromList(o.upstreams); err != nil {
			return fmt.Errorf("--dns-upstream: %w", err)
		}
	}
	listener, err := o.listen(ctx)
	if err != nil {
		return err
	}
	return control.WhileReachable(ctx, cmp.Or(o.socket, listener.Addr().String()), func(ctx context.Context) error {
		return egress.Serve(ctx, listener, egress.Config{
			Subnet: subnet.Masked(), Upstream: upstream, Limits: egress.DefaultLimits(),
			Log: log,
		})
	})
}

func (o options) listen(ctx context.Context) (net.Listener, error) {
	if o.socket == "" {
		file := os.NewFile(uintptr(o.socketFD), "--socket-fd")
		defer file.Close()
		return net.FileListener(file)
	}
	if info, err := os.Lstat(o.socket); err == nil && info.Mode().Type() != os.ModeSocket {
		return nil, fmt.Errorf("--socket: %s exists and is not a socket", o.socket)
	}
	if other, err := unixsock.Dial(ctx, o.socket); err == nil {
		other.Close()
		return nil, fmt.Errorf("--socket: another program listens on %s", o.socket)
	}
	// Whoever can connect sets the policies.
	syscall.Umask(0o077)
	file, err := unixsock.ListenFile(o.socket)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return net.FileListener(file)
}
