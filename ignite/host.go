package ignite

import (
	"context"
	"errors"
	"fmt"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/ignite/vmm"
	"github.com/rouse-vm/rouse/internal/driver"
	"github.com/rouse-vm/rouse/internal/tsc"
)

// host is what a guest's memory comes to depend on.
type host struct {
	// KVM is whether guests can run on it.
	KVM bool `json:"kvm"`
	// Features names the CPU's features, which a guest on KVM uses directly.
	Features string `json:"features"`
	// TSCKHz is the rate of the CPU's counter, which an emulated guest keeps time by.
	TSCKHz int64 `json:"tsc_khz"`
}

// canResume says why a guest that ran on another host cannot go on on this one.
// An emulated guest stays emulated, even where KVM has since come to work.
func (h host) canResume(hardware vmm.Hardware, old host) error {
	switch drift := h.TSCKHz - old.TSCKHz; {
	case hardware.Layout != vmm.Layout:
		return fmt.Errorf("it is of machine layout %d, and this build has %d", hardware.Layout, vmm.Layout)
	case hardware.KVM && !h.KVM:
		return errors.New("it was saved on KVM, which does not work here")
	case hardware.KVM && h.Features != old.Features:
		return errors.New("it was saved on a CPU with other features")
	case !hardware.KVM && max(drift, -drift) > h.TSCKHz/200:
		return errors.New("it was saved on a CPU with another clock rate")
	}
	return nil
}

func (r *Runtime) findHost(ctx context.Context, build string) (api.Runtime, error) {
	features, err := driver.CPUFeatures()
	if err != nil {
		return api.Runtime{}, err
	}
	r.host = host{Features: features, TSCKHz: tsc.KHz()}

	v, err := r.chooseAccelerator(ctx, build, r.config.Accelerator)
	r.host.KVM = v.KVM
	info := api.Runtime{Name: Name, Accelerator: Emulated, Detail: v.Detail}
	if v.KVM {
		info.Accelerator = KVM
	}
	return info, err
}
