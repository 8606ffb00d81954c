package ignite

import (
	"context"
	"encoding/json"
	"errors"
	"os"

	"github.com/rouse-vm/rouse/controller"
	"github.com/rouse-vm/rouse/ignite/vmm"
	"github.com/rouse-vm/rouse/internal/driver"
)

// originFile tells a later process what the folder's live VMM is.
const originFile = "vmm.json"

func (r *Runtime) originOf(machine controller.Machine) origin {
	return origin{
		Hardware: vmm.Hardware{Layout: vmm.Layout, KVM: r.host.KVM, CPUs: machine.CPUs, Memory: int64(machine.Memory), NIC: machine.NIC},
		Host:     r.host, ImageDigest: machine.ImageDigest,
	}
}

// Boot resumes a template.
func (r *Runtime) Boot(ctx context.Context, f driver.Folder, machine controller.Machine) (driver.Paused, error) {
	p, err := r.loadTemplate(ctx, f, machine)
	if errors.Is(err, driver.ErrUnusable) {
		r.config.Logger.Warn("booting a template again", "cause", err)
		r.templates.discard(r.originOf(machine))
		p, err = r.loadTemplate(ctx, f, machine)
	}
	return p, err
}

func (r *Runtime) loadTemplate(ctx context.Context, f driver.Folder, machine controller.Machine) (driver.Paused, error) {
	if err := r.templates.share(ctx, r.originOf(machine), f); err != nil {
		return driver.Paused{}, err
	}
	return r.Load(ctx, f, machine)
}

// Load implements driver.Runtime.
func (r *Runtime) Load(ctx context.Context, f driver.Folder, machine controller.Machine) (driver.Paused, error) {
	delta, s, err := r.openImage(f, r.originOf(machine))
	if err != nil {
		return driver.Paused{}, err
	}
	defer delta.Close()
	config, err := r.configure(f, s.origin)
	if err != nil {
		return driver.Paused{}, err
	}
	config.Devices = s.Devices
	checked := make(chan error, 1)
	go func() { checked <- delta.Check() }()
	v, err := vmm.Spawn(ctx, config)
	checkErr := <-checked
	if err != nil {
		return driver.Paused{}, err
	}
	if err = checkErr; err == nil {
		err = v.Load(ctx, delta)
	}
	if err != nil {
		v.Close()
		return driver.Paused{}, err
	}
	return paused(v, f, s)
}

// paused hands over a VMM that has loaded a folder's image.
func paused(v *vmm.VMM, f driver.Folder, s saved) (driver.Paused, error) {
	// It need not be synced: no VMM outlives a crash of the host.
	text, _ := json.Marshal(s.origin)
	if old, _ := os.ReadFile(f.Path(originFile)); string(old) != string(text) {
		if err := os.WriteFile(f.Path(originFile), text, 0o600); err != nil {
			v.Close()
			return driver.Paused{}, err
		}
	}
	return driver.Paused{VM: &vm{v, f, s.origin}, Clean: s.Clean}, nil
}

// Adopt implements driver.Runtime.
func (*Runtime) Adopt(ctx context.Context, f driver.Folder) (driver.VM, error) {
	var o origin
	text, err := os.ReadFile(f.Path(originFile))
	if err := errors.Join(err, json.Unmarshal(text, &o)); err != nil {
		return nil, err
	}
	v, err := vmm.Adopt(ctx, f.Dir, o.Hardware)
	if v == nil {
		return nil, err
	}
	return &vm{v, f, o}, nil
}

// Evict implements driver.Runtime.
func (*Runtime) Evict(f driver.Folder) error { return vmm.Evict(f.Dir) }
