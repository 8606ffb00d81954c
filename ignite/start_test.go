package ignite

import (
	"errors"
	"os"
	"runtime"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/controller/drivertest"
	"github.com/rouse-vm/rouse/internal/driver"
)

func TestAnUnusableMemoryImageGivesAColdBootThatSaysWhy(t *testing.T) {
	// The base may be the template's too, so it is replaced and not changed.
	truncate := func(name string) func(*Runtime, driver.Folder) {
		return func(_ *Runtime, f driver.Folder) {
			whole, err := os.ReadFile(f.Path(name))
			must(t, errors.Join(err, os.Remove(f.Path(name)), os.WriteFile(f.Path(name), whole[:min(len(whole)/2, 1<<20)], 0o600)))
		}
	}
	for _, test := range []struct {
		name, reason string
		damage       func(*Runtime, driver.Folder)
	}{
		{"truncated delta", "truncated", truncate("memory.delta")},
		{"truncated base", "truncated", truncate("memory.base")},
		{"missing file", "missing", func(_ *Runtime, f driver.Folder) { must(t, os.Remove(f.Path("memory.delta"))) }},
		{"another CPU", "saved on a CPU", func(r *Runtime, _ driver.Folder) { r.host.TSCKHz, r.host.Features = r.host.TSCKHz*101/100, "other" }},
	} {
		t.Run(test.name, func(t *testing.T) {
			r, b := running(t, 0)
			t.Cleanup(func() { must(t, b.Instance.Stop()) })
			b.Shell("echo kept > /file")
			b.Park()
			test.damage(r, b.Folder())
			if reason := b.Start(api.DepthCold).ColdReason; !strings.Contains(reason, test.reason) {
				t.Errorf("the reason is %q, want %q in it", reason, test.reason)
			}
			b.Expect("cat /file", "kept")
		})
	}
}

func TestDeviceStateThatTheVMMRefusesGivesAColdBoot(t *testing.T) {
	_, b := running(t, api.GiB)
	b.Shell("echo kept > /file")
	v := b.Driver.VM(b.Key).(*vm)
	b.Park()
	// This saves the paused VMM again, as a QEMU with other devices would have.
	devices, err := v.SaveDevices(t.Context())
	must(t, err)
	foreign := strings.Replace(string(devices), "cpu_common", "cpu_future", 1)
	must(t, saved{v.origin, true, []byte(foreign)}.write(t.Context(), v.VMM, v.folder))
	b.Driver.MakeRoom(0)

	if reason := b.Start(api.DepthCold).ColdReason; !strings.Contains(reason, "cannot load") || !strings.Contains(reason, "cpu_future") {
		t.Errorf("the reason is %q", reason)
	}
	b.Expect("cat /file", "kept")
}

func TestAWarmCacheOfZeroKeepsNothing(t *testing.T) {
	_, b := running(t, 0)
	b.Park()
	b.Start(api.DepthMemory)
}

func TestTheSmallestAndASeveralCPUGuestRun(t *testing.T) {
	d, _, base := open(t, 0)
	b := drivertest.NewBox(t, d, base)
	b.CPUs, b.Memory = 2, 64<<20
	b.Start(api.DepthCold)
	b.Shell("dd if=/dev/zero of=/dev/shm/fill bs=1M count=24")
	b.Park()
	b.Driver.MakeRoom(0)
	b.Start(api.DepthMemory)
	b.Expect("nproc; taskset 2 wc -c < /dev/shm/fill", "2\n25165824")
}

func TestAPausedVMMGivesUpMuchPrivateMemoryAndGoesOn(t *testing.T) {
	d, _, base := open(t, api.GiB)
	b := drivertest.NewBox(t, d, base)
	b.Memory = 256 << 20
	b.Start(api.DepthCold)
	b.Shell("cd /dev/shm; dd if=/dev/urandom of=a bs=1M count=4; for n in $(seq 28); do cat a; done > b")
	v := b.Driver.VM(b.Key).(*vm)
	// Where ptrace is refused it keeps its memory, and its place in the warm cache.
	whileTraced(t, v.PID(), b.Park)
	b.Start(api.DepthWarm)
	b.Park()
	if usage, err := v.Usage(); err != nil || usage.Memory > 100*api.MiB {
		t.Errorf("it holds %s: %v", usage.Memory, err)
	}
	b.Start(api.DepthWarm)
	b.Shell("echo new > /dev/shm/c")
	b.Park()
	b.Driver.MakeRoom(0)
	b.Start(api.DepthMemory)
	b.Expect("cd /dev/shm; tail -c 4194304 b | cmp - a && cat c", "new")
}

// whileTraced has ptrace refused to others, since a process can have only one tracer.
func whileTraced(t *testing.T, pid int, do func()) {
	t.Helper()
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	must(t, unix.PtraceSeize(pid))
	do()
	must(t, unix.PtraceInterrupt(pid))
	_, err := unix.Wait4(pid, nil, unix.WALL, nil)
	must(t, errors.Join(err, unix.PtraceDetach(pid)))
}
