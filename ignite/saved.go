package ignite

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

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

// saved is what a memory image holds besides pages. It is a stored format: a line of
// JSON, and then the devices.
type saved struct {
	origin
	// Clean is whether the channel had ended between frames.
	Clean   bool   `json:"clean"`
	Devices []byte `json:"-"`
}

// save writes the memory image of a paused guest to its own folder, unsynced.
func save(ctx context.Context, v *vmm.VMM, f driver.Folder, o origin, clean bool) error {
	stepCtx, cancel := context.WithTimeout(ctx, driver.StepTime)
	defer cancel()
	devices, err := v.SaveIdle(stepCtx)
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
	return memory.Save(ctx, f.Dir, v.RAM, slices.Concat(state, []byte{'\n'}, s.Devices))
}

// openImage opens a folder's memory image, if it can go on here as the guest that is
// wanted. The error wraps driver.ErrUnusable only if the image is at fault.
func (r *Runtime) openImage(f driver.Folder, want origin) (*memory.Delta, saved, error) {
	var s saved
	go memory.Prefetch(f.Dir)
	delta, err := memory.Open(f.Dir, want.Hardware.RAM())
	if err != nil {
		return nil, s, err
	}
	line, devices, _ := bytes.Cut(delta.State, []byte{'\n'})
	if err = json.Unmarshal(line, &s); err == nil {
		s.Devices = devices
		err = r.host.canResume(s.Hardware, s.Host)
	}
	if err == nil && (s.ImageDigest != want.ImageDigest || s.Hardware.CPUs != want.Hardware.CPUs || s.Hardware.NIC != want.Hardware.NIC) {
		err = errors.New("it is of another image, network mode or number of CPUs")
	}
	if err != nil {
		delta.Close()
		return nil, s, fmt.Errorf("%w: %w", driver.ErrUnusable, err)
	}
	return delta, s, nil
}

// configure describes a VMM for a folder, all but what it is to run.
func (r *Runtime) configure(f driver.Folder, o origin) (vmm.Config, error) {
	image, err := r.config.Images.Path(o.ImageDigest)
	return vmm.Config{Hardware: o.Hardware, QEMU: r.qemu, Launcher: r.launcher, Dir: f.Dir, Image: image, Disk: f.Disk()}, err
}
