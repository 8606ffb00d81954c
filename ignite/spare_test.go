package ignite

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/controller/drivertest"
	"github.com/rouse-vm/rouse/ignite/memory"
	"github.com/rouse-vm/rouse/internal/driver"
	"github.com/rouse-vm/rouse/internal/driver/process"
)

// withSpares returns a running guest of a driver that keeps one spare, and no warm VMM.
func withSpares(t *testing.T, shape func(*drivertest.Box)) (*Runtime, *drivertest.Box) {
	t.Helper()
	d, r, base := open(t, 0, func(c *driver.Config) { c.Spares = 1 })
	b := drivertest.NewBox(t, d, base)
	shape(b)
	b.Start(api.DepthCold)
	return r, b
}

func usual(*drivertest.Box) {}

// startOnSpare fails the test unless the start took a spare, which only its arguments show.
func startOnSpare(t *testing.T, b *drivertest.Box, depth api.Depth) {
	t.Helper()
	awaitSpare(t, b)
	b.Start(depth)
	v := b.Driver.VM(b.Key).(*vm)
	args, err := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", v.PID()))
	must(t, err)
	if !v.origin.Hardware.KVM && !bytes.Contains(args, []byte("qtest")) {
		t.Fatal("it started without the spare")
	}
}

func awaitSpare(t *testing.T, b *drivertest.Box) {
	t.Helper()
	for ctx := b.Context(); b.Driver.Runtime().Spares != (api.Spares{Ready: 1}); time.Sleep(20 * time.Millisecond) {
		if spares := b.Driver.Runtime().Spares; ctx.Err() != nil || spares == (api.Spares{}) {
			t.Fatalf("the spares are %+v", spares)
		}
	}
}

// The kernel switches its scheduler's statistics on by rewriting code that every rehearsal runs.
func TestAGuestOnASpareRunsItsOwnCodeWhereThatDiffers(t *testing.T) {
	const counted = `sleep 0.01; awk '$1 == "nr_wakeups" { print ($3 > 0) }' /proc/$$/sched; true`
	_, b := withSpares(t, usual)
	b.Shell("echo 1 > /proc/sys/kernel/sched_schedstats")
	b.Expect(counted, "1")
	for round, change := range []string{"true", "dd if=/dev/urandom of=/dev/shm/fill bs=1M count=40"} {
		b.Shell(change) // the second gives it a base of its own
		b.Park()
		startOnSpare(t, b, api.DepthMemory)
		b.Expect(counted, "1")
		b.Count(fmt.Sprint(round + 1))
	}
}

func TestASpareHoldsJustTheSavedMemoryAndFiles(t *testing.T) {
	r, b := withSpares(t, func(b *drivertest.Box) { b.CPUs = 2 })
	b.Count("1")
	b.Park()
	// Its template is then of another boot, with the kernel elsewhere.
	r.templates.discard(r.originOf(b.Machine))
	s, err := r.Prepare(b.Context(), b.Machine, func() error { return nil })
	must(t, err)
	f, size := b.Folder(), r.originOf(b.Machine).Hardware.RAM()

	var loaded [2][]byte
	for n, starter := range []driver.Starter{r, s} {
		p, err := starter.Load(b.Context(), f, b.Machine)
		must(t, err)
		loaded[n] = readRAM(t, p.VM.(*vm).PID(), p.VM.(*vm).RAM, size)
		links, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", p.VM.(*vm).PID()))
		for _, link := range links {
			if path, _ := os.Readlink(link); strings.Contains(path, "/"+sparesDir+"/") {
				t.Errorf("it still has %s", path)
			}
		}
		p.VM.Close()
	}
	if !bytes.Equal(loaded[0], loaded[1]) {
		t.Error("its memory differs from a new VMM's")
	}
	startOnSpare(t, b, api.DepthMemory)
	b.Count("2")
	b.Expect("taskset 2 echo second CPU", "second CPU")
}

func readRAM(t *testing.T, pid int, ram memory.RAM, size int64) []byte {
	t.Helper()
	file, err := os.Open(fmt.Sprintf("/proc/%d/mem", pid))
	must(t, err)
	defer file.Close()
	content := make([]byte, size)
	_, err = file.ReadAt(content, int64(ram.Address()))
	must(t, err)
	return content
}

func TestAGuestBootedOnASpareHasItsOwnDiskAndIsAdopted(t *testing.T) {
	r, first := withSpares(t, usual)
	b := drivertest.NewBox(t, first.Driver, first.ImageDigest)
	startOnSpare(t, b, api.DepthCold)
	b.Expect("ls /tmp; hostname; echo kept > /file; sync", string(b.Key))
	awaitSpare(t, b)
	locks, _ := filepath.Glob(filepath.Join(r.config.Dir, sparesDir, "*", "vmm.lock"))
	orphan, err := process.Find(locks[0])
	must(t, err)
	b.Driver.Abandon()

	d, _, _ := open(t, 0)
	select {
	case <-orphan.Exited():
	case <-b.Context().Done():
		t.Error("the earlier process's spare lives on")
	}
	found, err := d.Recover(b.Context())
	must(t, err)
	b.Driver, first.Driver = d, d
	for _, state := range found {
		if state.Key == b.Key {
			b.Instance = state.Instance
		}
	}
	if b.Instance == nil || !b.Resume() {
		t.Fatal("it was not adopted")
	}
	b.Count("1")
	must(t, b.Instance.Stop())
	b.Start(api.DepthCold)
	b.Expect("cat /file", "kept")
}

func TestASpareThatHasDiedCostsOnlyTime(t *testing.T) {
	r, b := withSpares(t, usual)
	b.Count("1")
	b.Park()
	awaitSpare(t, b)
	must(t, r.clear(sparesDir))
	must(t, os.Mkdir(filepath.Join(r.config.Dir, sparesDir), 0o700))
	b.Start(api.DepthMemory)
	b.Count("2")
}
