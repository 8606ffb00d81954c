package daemon

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/spf13/pflag"

	"github.com/rouse-vm/rouse/controller/network"
	"github.com/rouse-vm/rouse/egress/resolver"
	"github.com/rouse-vm/rouse/internal/supervise"
)

const egressSocket = "egress.sock"

// EgressOptions are the flags that choose the guests' way out.
type EgressOptions struct {
	Off       bool
	Socket    string
	Upstreams []string
}

func (o *EgressOptions) register(flags *pflag.FlagSet) {
	flags.StringSliceVar(&o.Upstreams, "dns-upstream", nil, "resolve guests' allowed names at this `HOST:PORT`; may be repeated (default: the servers in /etc/resolv.conf)")
	flags.StringVar(&o.Socket, "egress-socket", "", "use the rouse-egress that listens at this `PATH` instead of a private one")
	flags.BoolVar(&o.Off, "no-egress", false, "run no egress daemon, so that guests have no network whatever their policy")
}

func (o *EgressOptions) check() error {
	switch {
	case o.Off && (o.Socket != "" || len(o.Upstreams) > 0):
		return errors.New("--no-egress: runs no daemon, so it cannot go with --egress-socket or --dns-upstream")
	case o.Socket != "" && len(o.Upstreams) > 0:
		return errors.New("--dns-upstream: with --egress-socket, give it to rouse-egress instead")
	}
	if _, err := resolver.FromList(o.Upstreams); err != nil {
		return fmt.Errorf("--dns-upstream: %w", err)
	}
	return nil
}

// startEgress returns the guests' way out. A daemon that runs by itself need not be up yet.
func (d *daemon) startEgress(ctx context.Context) (_ network.Daemon, stop func(), err error) {
	if d.Egress.Off || d.Driver != nil || d.Egress.Socket != "" {
		return network.Daemon{Socket: d.Egress.Socket}, func() {}, nil
	}
	program := supervise.Program{Dir: d.dir.Join("egress"), Socket: egressSocket, Args: append(d.Log.Args(), "--socket", egressSocket), Output: os.Stderr}
	if program.Path, err = sibling("rouse-egress"); err != nil {
		return network.Daemon{}, nil, err
	}
	for _, upstream := range d.Egress.Upstreams {
		program.Args = append(program.Args, "--dns-upstream="+upstream)
	}
	child, err := supervise.Start(ctx, program, d.log)
	if err != nil {
		return network.Daemon{}, nil, err
	}
	return network.Daemon{Socket: child.Socket(), Replace: child.Replace}, child.Close, nil
}

// sibling finds another of Rouse's programs.
func sibling(name string) (string, error) {
	self, err := os.Executable()
	if err != nil {
		return "", err
	}
	path := filepath.Join(filepath.Dir(self), name)
	if _, err := os.Stat(path); err != nil {
		return "", fmt.Errorf("%s must be beside roused, as `make install` and a release archive have it: %w", name, err)
	}
	return path, nil
}
