package ignite

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/prometheus/procfs"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/ignite/vmm"
	"github.com/rouse-vm/rouse/internal/durable"
	"github.com/rouse-vm/rouse/internal/tsc"
)

// probeTime is how long a guest has to boot on KVM. It takes about a second.
const probeTime = 10 * time.Second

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

// verdict is what a KVM probe found. It holds until the host or our programs change.
type verdict struct {
	For    string `json:"for"`
	KVM    bool   `json:"kvm"`
	Detail string `json:"detail"`
}

func (d *Driver) findHost(ctx context.Context, build string) error {
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return err
	}
	cpus, err := proc.CPUInfo()
	if err != nil {
		return err
	}
	features := sha256.Sum256(fmt.Appendln(nil, cpus[0].VendorID, cpus[0].Flags))
	d.host = host{Features: fmt.Sprintf("%.8x", features), TSCKHz: tsc.KHz()}

	v, err := d.probeKVM(ctx, build)
	d.host.KVM = v.KVM
	d.runtime = api.Runtime{Name: "microvm", Accelerator: "emulated", Detail: v.Detail}
	if v.KVM {
		d.runtime.Accelerator = "kvm"
	}
	return err
}

// probeKVM boots a guest, because /dev/kvm can open and still hang every kernel.
func (d *Driver) probeKVM(ctx context.Context, build string) (verdict, error) {
	device, err := os.OpenFile("/dev/kvm", os.O_RDWR, 0)
	if err != nil {
		return verdict{Detail: "no KVM: " + err.Error()}, nil
	}
	_ = device.Close()

	bootID, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	path := filepath.Join(d.dir, "accelerator")
	v := verdict{For: build + " " + string(bootID)}
	var stored verdict
	if text, err := os.ReadFile(path); err == nil && json.Unmarshal(text, &stored) == nil && stored.For == v.For {
		return stored, nil
	}

	base, err := d.images.Base(ctx)
	if err != nil {
		return v, err
	}
	probeCtx, cancel := context.WithTimeout(ctx, probeTime)
	defer cancel()
	hardware := vmm.Hardware{Layout: vmm.Layout, KVM: true, CPUs: 1, Memory: 64 << 20}
	switch err := d.boot(probeCtx, base.Digest, hardware, func(*vmm.VMM, folder) error { return nil }); {
	case ctx.Err() != nil:
		return v, ctx.Err()
	case err == nil:
		v.KVM, v.Detail = true, "a probe guest ran on KVM"
	case probeCtx.Err() != nil:
		v.Detail = fmt.Sprintf("no KVM: a probe guest did not boot in %s", probeTime)
	default:
		// That was quick, and the user may mend it, so it is tried at each start.
		v.Detail = "no KVM: " + err.Error()
		return v, nil
	}
	text, _ := json.Marshal(v)
	return v, durable.WriteFile(path, text, 0o600)
}
