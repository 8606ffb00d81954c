package ignite

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/controller/drivertest"
)

func TestAnUnusableMemoryImageGivesAColdBootThatSaysWhy(t *testing.T) {
	// The base may be the template's too, so it is replaced and not changed.
	truncate := func(name string) func(*Driver, folder) {
		return func(_ *Driver, f folder) {
			whole, err := os.ReadFile(f.path(name))
			must(t, errors.Join(err, os.Remove(f.path(name)), os.WriteFile(f.path(name), whole[:min(len(whole)/2, 1<<20)], 0o600)))
		}
	}
	for _, test := range []struct {
		name, reason string
		damage       func(*Driver, folder)
	}{
		{"truncated delta", "truncated", truncate("memory.delta")},
		{"truncated base", "truncated", truncate("memory.base")},
		{"missing file", "missing", func(_ *Driver, f folder) { must(t, os.Remove(f.path("memory.delta"))) }},
		{"another CPU", "saved on a CPU", func(d *Driver, _ folder) { d.host.TSCKHz, d.host.Features = d.host.TSCKHz*101/100, "other" }},
	} {
		t.Run(test.name, func(t *testing.T) {
			d, b := running(t, testConfig(t))
			t.Cleanup(func() { must(t, b.Instance.Stop()) })
			b.Shell("echo kept > /file")
			b.Park()
			d.MakeRoom(0)
			test.damage(d, d.folder(b.Key))
			if reason := b.Start(api.DepthCold).ColdReason; !strings.Contains(reason, test.reason) {
				t.Errorf("the reason is %q, want %q in it", reason, test.reason)
			}
			b.Expect("cat /file", "kept")
		})
	}
}

func TestDeviceStateThatTheVMMRefusesGivesAColdBoot(t *testing.T) {
	d, b := running(t, testConfig(t))
	b.Shell("echo kept > /file")
	i := d.instance(b.Key)
	b.Park()
	// This saves the paused VMM again, as a QEMU with other devices would have.
	devices, err := i.vmm.SaveDevices(t.Context())
	must(t, err)
	foreign := strings.Replace(string(devices), "cpu_common", "cpu_future", 1)
	must(t, saved{i.origin, true, []byte(foreign)}.write(t.Context(), i.vmm, i.folder))
	d.MakeRoom(0)

	if reason := b.Start(api.DepthCold).ColdReason; !strings.Contains(reason, "cannot load") || !strings.Contains(reason, "cpu_future") {
		t.Errorf("the reason is %q", reason)
	}
	b.Expect("cat /file", "kept")
}

func TestAPassingErrorKeepsTheMemoryImage(t *testing.T) {
	d, b := running(t, testConfig(t))
	b.Count("1")
	b.Park()
	d.MakeRoom(0)
	disk := d.folder(b.Key).disk()
	must(t, os.Rename(disk, disk+".away"))
	if _, _, err := d.Start(b.Context(), b.Machine); err == nil {
		t.Fatal("it started with no disk")
	}
	must(t, os.Rename(disk+".away", disk))
	b.Start(api.DepthMemory)
	b.Count("2")
}

func TestAKilledWarmVMMCostsOnlyTime(t *testing.T) {
	d, b := running(t, testConfig(t))
	b.Count("1")
	v := d.instance(b.Key).vmm
	b.Park()
	v.Kill()
	b.Start(api.DepthMemory)
	b.Count("2")
}

func TestAKilledVMMEndsItsInstanceAndKeepsSyncedWrites(t *testing.T) {
	d, b := running(t, testConfig(t))
	b.Shell("echo kept > /file; sync")
	d.instance(b.Key).vmm.Kill()
	if err := b.Ended(); err == nil || !strings.Contains(err.Error(), "killed") {
		t.Errorf("it ended with %v", err)
	}
	b.Start(api.DepthCold)
	b.Expect("cat /file", "kept")
}

func TestTheWarmCacheEvictsTheOldest(t *testing.T) {
	d, older := running(t, testConfig(t))
	newer := drivertest.NewBox(t, d, older.ImageDigest)
	newer.Start(api.DepthCold)
	older.Park()
	newer.Park()
	d.MakeRoom(d.warm.held - 1)
	older.Start(api.DepthMemory)
	newer.Start(api.DepthWarm)
}

func TestAWarmCacheOfZeroKeepsNothing(t *testing.T) {
	config := testConfig(t)
	config.WarmCache = 0
	_, b := running(t, config)
	b.Park()
	b.Start(api.DepthMemory)
}

func TestTheSmallestAndASeveralCPUGuestRun(t *testing.T) {
	d, base := open(t, testConfig(t))
	b := drivertest.NewBox(t, d, base)
	b.CPUs, b.Memory = 2, 64<<20
	b.Start(api.DepthCold)
	b.Shell("dd if=/dev/zero of=/dev/shm/fill bs=1M count=24")
	b.Park()
	d.MakeRoom(0)
	b.Start(api.DepthMemory)
	b.Expect("nproc; taskset 2 wc -c < /dev/shm/fill", "2\n25165824")
}

func TestAFolderOfANewerFormatIsRefusedUntouched(t *testing.T) {
	dir := t.TempDir()
	must(t, os.WriteFile(filepath.Join(dir, "format"), []byte("2\n"), 0o600))
	if _, err := New(t.Context(), Config{Dir: dir}); err == nil || !strings.Contains(err.Error(), "newer") {
		t.Errorf("got %v", err)
	}
	if entries, _ := os.ReadDir(dir); len(entries) != 1 {
		t.Errorf("the folder now holds %v", entries)
	}
}
