package gvisor

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"time"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/controller"
	"github.com/rouse-vm/rouse/guest/protocol"
	"github.com/rouse-vm/rouse/internal/driver"
	"github.com/rouse-vm/rouse/internal/durable"
)

// probeTime bounds the probe, which takes well under a second on an idle host.
const probeTime = time.Minute

// probeOnce remembers a success until the host reboots or a program changes.
func (r *Runtime) probeOnce(ctx context.Context) error {
	path, key := filepath.Join(r.config.Dir, "works"), fmt.Sprintln(r.runsc, r.release, filepath.Base(r.agent), r.cgroups, r.user, bootID())
	if text, _ := os.ReadFile(path); string(text) == key {
		return nil
	}
	if err := r.probe(ctx); err != nil {
		return err
	}
	return durable.WriteFile(path, []byte(key), 0o600)
}

// opened is a Runtime that the probe's own driver neither opens nor closes.
type opened struct{ *Runtime }

func (opened) Open(context.Context) (api.Runtime, error) { return api.Runtime{Name: Name}, nil }
func (opened) Close() error                              { return nil }

// probe takes a sandbox through every depth of start, which uses all that we ask of
// this runsc and this host.
func (r *Runtime) probe(ctx context.Context) (err error) {
	ctx, cancel := context.WithTimeout(ctx, probeTime)
	defer cancel()
	base, err := r.config.Images.Base(ctx)
	if err != nil {
		return err
	}
	dir := filepath.Join(r.config.Dir, "probe")
	d, err := driver.New(ctx, driver.Config{Dir: dir, WarmCache: api.GiB, Runtimes: []driver.Runtime{opened{r}}})
	if err != nil {
		return err
	}
	machine := controller.Machine{Key: "probe", ImageDigest: base.Digest, CPUs: 1, Memory: 64 * api.MiB, NIC: true, Address: netip.MustParseAddr("192.0.2.1")}
	defer func() { err = errors.Join(err, d.Remove(machine.Key), d.Close(), os.RemoveAll(dir)) }()
	// A crash may have left one.
	if _, err := d.Recover(ctx); err != nil {
		return err
	}
	if err := errors.Join(d.Remove(machine.Key), d.Create(ctx, machine.Key, Name)); err != nil {
		return err
	}
	for _, depth := range []api.Depth{api.DepthCold, api.DepthWarm, api.DepthMemory} {
		if depth == api.DepthMemory {
			d.MakeRoom(0)
		}
		if err := runAndPark(ctx, d, machine, depth); err != nil {
			return fmt.Errorf("%s start: %w", depth, err)
		}
	}
	return nil
}

func runAndPark(ctx context.Context, d *driver.Driver, machine controller.Machine, depth api.Depth) error {
	instance, started, err := d.Start(ctx, machine)
	if err != nil {
		return err
	}
	if started.Depth != depth {
		return fmt.Errorf("it was %s instead: %s", started.Depth, started.ColdReason)
	}
	g := instance.Guest()
	if _, err = g.Resume(ctx, protocol.Identity{Hostname: "probe", Address: machine.Address}); err == nil {
		err = errors.Join(g.Boot(ctx), g.Freeze(ctx), instance.Park(ctx))
	}
	return errors.Join(err, instance.Err())
}
