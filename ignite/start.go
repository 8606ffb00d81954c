package ignite

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/controller"
	"github.com/rouse-vm/rouse/ignite/memory"
	"github.com/rouse-vm/rouse/ignite/vmm"
)

// originFile tells a later process what the folder's live VMM is.
const originFile = "vmm.json"

// Start implements controller.Driver.
func (d *Driver) Start(ctx context.Context, machine controller.Machine) (controller.Instance, controller.Started, error) {
	if d.instance(machine.Key) != nil {
		return nil, controller.Started{}, fmt.Errorf("%s is running", machine.Key)
	}
	p, started, err := d.prepare(ctx, machine)
	if err != nil {
		return nil, started, err
	}
	// From here the disk can move on, so the memory image is spent.
	if err := d.folder(machine.Key).setMark(markRunning); err != nil {
		p.vmm.Close()
		return nil, started, err
	}
	i, err := d.run(ctx, p)
	if err != nil {
		return nil, started, err
	}
	return i, started, nil
}

// paused is a VMM that holds a whole guest and is not running it.
type paused struct {
	key    controller.Key
	vmm    *vmm.VMM
	origin origin
	clean  bool // the channel ended between frames
}

// prepare takes the quickest way to a paused guest.
func (d *Driver) prepare(ctx context.Context, machine controller.Machine) (paused, controller.Started, error) {
	if p, ok := d.warm.take(ctx, machine.Key); ok {
		return p, controller.Started{Depth: api.DepthWarm}, nil
	}
	f := d.folder(machine.Key)
	want := origin{
		Hardware: vmm.Hardware{Layout: vmm.Layout, KVM: d.host.KVM, CPUs: machine.CPUs, Memory: int64(machine.Memory), NIC: machine.NIC},
		Host:     d.host, ImageDigest: machine.ImageDigest,
	}
	started := controller.Started{Depth: api.DepthCold}
	m, err := f.mark()
	if err != nil {
		return paused{}, started, fmt.Errorf("the sandbox's disk: %w", err)
	}
	if m == markParked {
		p, err := d.loadPaused(ctx, machine.Key, want)
		if !errors.Is(err, memory.ErrUnusable) {
			return p, controller.Started{Depth: api.DepthMemory}, err
		}
		started.ColdReason = err.Error()
	}
	if m != markCold {
		if err := f.setMark(markCold); err != nil {
			return paused{}, started, err
		}
	}
	p, err := d.loadTemplate(ctx, machine.Key, want)
	if errors.Is(err, memory.ErrUnusable) {
		d.log.Warn("booting a template again", "cause", err)
		d.templates.discard(want)
		p, err = d.loadTemplate(ctx, machine.Key, want)
	}
	if err != nil {
		_ = memory.Delete(string(f))
	}
	return p, started, err
}

func (d *Driver) loadTemplate(ctx context.Context, key controller.Key, want origin) (paused, error) {
	if err := d.templates.share(ctx, want, d.folder(key)); err != nil {
		return paused{}, err
	}
	return d.loadPaused(ctx, key, want)
}

func (d *Driver) loadPaused(ctx context.Context, key controller.Key, want origin) (paused, error) {
	f := d.folder(key)
	v, s, err := d.load(ctx, f, want)
	if err != nil {
		return paused{}, err
	}
	// It need not be synced: no VMM outlives a crash of the host.
	text, _ := json.Marshal(s.origin)
	if old, _ := os.ReadFile(f.path(originFile)); string(old) != string(text) {
		if err := os.WriteFile(f.path(originFile), text, 0o600); err != nil {
			v.Close()
			return paused{}, err
		}
	}
	return paused{key, v, s.origin, s.Clean}, nil
}
