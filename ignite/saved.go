package ignite

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/rouse-vm/rouse/ignite/memory"
	"github.com/rouse-vm/rouse/ignite/vmm"
	"github.com/rouse-vm/rouse/internal/driver"
)

// origin is what a guest was booted as. It goes wherever its memory goes.
type origin struct {
	Hardware    vmm.Hardware `json:"hardware"`
	Host        host         `json:"host"`
	ImageDigest string       `json:"image_digest"`
}

// saved is what a memory image holds besides pages. It is a stored format.
type saved struct {
	origin
	// Clean is whether the channel had ended between frames.
	Clean   bool   `json:"clean"`
	Devices []byte `json:"devices"`
}

// save writes the memory image of a paused guest to its own folder, unsynced.
func save(ctx context.Context, v *vmm.VMM, f driver.Folder, o origin, clean bool) error {
	stepCtx, cancel := context.WithTimeout(ctx, driver.StepTime)
	defer cancel()
	devices, err := v.SaveDevices(stepCtx)
	if err != nil {
		return err
	}
	return saved{o, clean, devices}.write(ctx, v, f)
}

func (s saved) write(ctx context.Context, v *vmm.VMM, f driver.Folder) error {
	state, err := json.Marshal(s)
	if err != nil {
		return err
	}
	return memory.Save(ctx, f.Dir, v.RAM, state)
}

// load spawns a VMM and loads a folder's memory image into it, paused. The error
// wraps driver.ErrUnusable only if the image is at fault.
func (r *Runtime) load(ctx context.Context, f driver.Folder, want origin) (*vmm.VMM, saved, error) {
	var s saved
	delta, err := memory.Open(f.Dir, want.Hardware.RAM())
	if err != nil {
		return nil, s, err
	}
	defer delta.Close()
	if err = json.Unmarshal(delta.State, &s); err == nil {
		err = r.host.canResume(s.Hardware, s.Host)
	}
	if err == nil && (s.ImageDigest != want.ImageDigest || s.Hardware.CPUs != want.Hardware.CPUs || s.Hardware.NIC != want.Hardware.NIC) {
		err = errors.New("it is of another image, network mode or number of CPUs")
	}
	if err != nil {
		return nil, s, fmt.Errorf("%w: %w", driver.ErrUnusable, err)
	}

	read := make(chan error, 1)
	go func() { read <- delta.ReadPages() }()
	v, err := r.spawn(ctx, f, s.origin, vmm.Config{Disk: f.Disk(), Devices: s.Devices})
	readErr := <-read
	if err != nil {
		return nil, s, err
	}
	if err = readErr; err == nil {
		err = delta.Apply(v.RAM)
	}
	if err == nil {
		err = v.LoadDevices(ctx)
	}
	if err != nil {
		v.Close()
		return nil, s, err
	}
	return v, s, nil
}

// spawn completes config, and returns a VMM that takes commands.
func (r *Runtime) spawn(ctx context.Context, f driver.Folder, o origin, config vmm.Config) (v *vmm.VMM, err error) {
	config.Hardware, config.QEMU, config.Launcher, config.Dir = o.Hardware, r.qemu, r.launcher, f.Dir
	if config.Image, err = r.config.Images.Path(o.ImageDigest); err != nil {
		return nil, err
	}
	if v, err = vmm.Spawn(ctx, config); err != nil {
		return nil, err
	}
	if err := v.Ready(ctx, o.Hardware); err != nil {
		v.Close()
		if complaint := v.Complaint(); complaint != "" {
			err = errors.New(complaint)
		}
		return nil, fmt.Errorf("the VMM did not start: %w", err)
	}
	return v, nil
}
