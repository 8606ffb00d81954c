package ignite

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rouse-vm/rouse/ignite/vmm"
	"github.com/rouse-vm/rouse/internal/driver"
	"github.com/rouse-vm/rouse/internal/durable"
)

// What guests run on.
const (
	KVM      = "kvm"
	Emulated = "emulated"
)

// probeTime is how long a guest has to boot on KVM, unless KVM is asked for. It takes about a second.
const probeTime = 10 * time.Second

var errProbeHung = errors.New("a probe guest did not boot")

// verdict is what a KVM probe found. It holds until the host or our programs change.
type verdict struct {
	For    string `json:"for"`
	KVM    bool   `json:"kvm"`
	Detail string `json:"detail"`
}

func (r *Runtime) chooseAccelerator(ctx context.Context, build, wanted string) (verdict, error) {
	if wanted == Emulated {
		return verdict{Detail: "emulation was asked for"}, nil
	}
	if err := mayOpenKVM(); err != nil {
		return withoutKVM(wanted, err)
	}
	bootID, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	path, key := filepath.Join(r.config.Dir, "accelerator"), build+" "+string(bootID)
	var v verdict
	if text, err := os.ReadFile(path); err == nil && json.Unmarshal(text, &v) == nil && v.For == key && (v.KVM || wanted != KVM) {
		return v, nil
	}

	limit := probeTime
	if wanted == KVM {
		limit = bootTime
	}
	v = verdict{KVM: true, Detail: "a probe guest ran on KVM"}
	if cause := r.probe(ctx, limit); cause != nil {
		var err error
		// A quick failure is one that the user may mend, so it is tried at each start.
		if v, err = withoutKVM(wanted, cause); err != nil || ctx.Err() != nil || !errors.Is(cause, errProbeHung) {
			return v, errors.Join(err, ctx.Err())
		}
	}
	v.For = key
	text, _ := json.Marshal(v)
	return v, durable.WriteFile(path, text, 0o600)
}

func withoutKVM(wanted string, cause error) (verdict, error) {
	if wanted == KVM {
		return verdict{}, fmt.Errorf("KVM was asked for and does not work: %w", cause)
	}
	return verdict{Detail: "no KVM: " + cause.Error()}, nil
}

func mayOpenKVM() error {
	device, err := os.OpenFile("/dev/kvm", os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer device.Close()
	var stat unix.Stat_t
	if err := unix.Fstat(int(device.Fd()), &stat); err != nil {
		return err
	}
	if os.Geteuid() == 0 && stat.Mode&0o006 == 0 && (stat.Gid == 0 || stat.Mode&0o060 == 0) {
		return errors.New("only root may open /dev/kvm, and VMMs never run as root: give it the group kvm and mode 0660")
	}
	return nil
}

// probe boots a guest, because /dev/kvm can open and still hang every kernel.
func (r *Runtime) probe(ctx context.Context, limit time.Duration) error {
	base, err := r.config.Images.Base(ctx)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	hardware := vmm.Hardware{Layout: vmm.Layout, KVM: true, CPUs: 1, Memory: 64 << 20}
	err = r.boot(ctx, base.Digest, hardware, func(*vmm.VMM, driver.Folder) error { return nil })
	if err != nil && ctx.Err() != nil {
		return fmt.Errorf("%w in %s", errProbeHung, limit)
	}
	return err
}
