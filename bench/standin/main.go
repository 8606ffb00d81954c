// Command standin is roused with one change: every sandbox is one origin on the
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
	"path/filepath"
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
	var options daemon.Options
	options.Register(pflag.CommandLine)
	pflag.Parse()
	options.Driver = driver{states: filepath.Join(options.Data, "sandboxes", "states")}
	return daemon.Run(ctx, options, slog.Default())
}

// driver has what creates, parks and wakes need. Any other call panics. A stored state is an empty folder.
type driver struct {
	controller.Driver
	states string
}

func (driver) Runtime() api.Runtime                           { return api.Runtime{Name: "none", Accelerator: "host"} }
func (driver) Stat(controller.Key) (controller.Stored, error) { return controller.Stored{}, nil }
func (driver) MakeRoom(api.Size)                              {}
func (driver) Close() error                                   { return nil }

func (d driver) Create(_ context.Context, key controller.Key, _ string) error {
	return os.MkdirAll(filepath.Join(d.states, string(key)), 0o700)
}

func (d driver) Recover(context.Context) (found []controller.Recovered, _ error) {
	entries, _ := os.ReadDir(d.states)
	for _, entry := range entries {
		found = append(found, controller.Recovered{Key: controller.Key(entry.Name()), HasMemory: true})
	}
	return found, nil
}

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
