// Command standin is roused with one change: its only sandbox is an origin on the
// host, reached over a channel on a unix socket as a guest would be. An emulated guest
// is far slower than any router, so only this way can the router itself be timed.
//
// ROUSE_BENCH_ORIGIN is that socket. ROUSE_BENCH_PROFILE names a file for a CPU profile.
package main

import (
	"context"
	"errors"
	"log"
	"log/slog"
	"net"
	"os"
	"os/signal"
	"runtime/pprof"
	"syscall"

	"github.com/spf13/pflag"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/controller"
	"github.com/rouse-vm/rouse/guest"
	"github.com/rouse-vm/rouse/guest/channel"
	"github.com/rouse-vm/rouse/internal/daemon"
)

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	if path := os.Getenv("ROUSE_BENCH_PROFILE"); path != "" {
		file, err := os.Create(path)
		if err := errors.Join(err, pprof.StartCPUProfile(file)); err != nil {
			return err
		}
		defer pprof.StopCPUProfile()
	}
	options := daemon.Options{Driver: driver{}}
	options.Register(pflag.CommandLine)
	pflag.Parse()
	return daemon.Run(ctx, options, slog.Default())
}

// driver has what one create and the last park need. Any other call panics.
type driver struct{ controller.Driver }

func (driver) Runtime() api.Runtime                                    { return api.Runtime{Name: "none", Accelerator: "host"} }
func (driver) Create(context.Context, controller.Key, string) error    { return nil }
func (driver) Stat(controller.Key) (controller.Stored, error)          { return controller.Stored{}, nil }
func (driver) Recover(context.Context) ([]controller.Recovered, error) { return nil, nil }
func (driver) MakeRoom(api.Size)                                       {}
func (driver) Close() error                                            { return nil }

func (driver) Start(context.Context, controller.Machine) (controller.Instance, controller.Started, error) {
	pipe, err := net.Dial("unix", os.Getenv("ROUSE_BENCH_ORIGIN"))
	if err != nil {
		return nil, controller.Started{}, err
	}
	host := channel.Connect(pipe, true)
	return instance{host: host, guest: guest.NewClient(host)}, controller.Started{Depth: api.DepthCold}, nil
}

type instance struct {
	controller.Instance
	host  *channel.Host
	guest *guest.Client
}

func (i instance) Guest() *guest.Client       { return i.guest }
func (i instance) Park(context.Context) error { return i.host.Close() }
func (i instance) Stop() error                { return i.host.Close() }
func (i instance) Done() <-chan struct{}      { return i.host.Done() }
func (instance) NIC() string                  { return "" }
func (instance) Err() error                   { return nil }
