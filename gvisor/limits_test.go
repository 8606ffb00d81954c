package gvisor

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/controller/drivertest"
)

func TestAGuestUsesNoMoreThanItsCPUs(t *testing.T) {
	_, b := running(t)
	start := time.Now()
	before, err := b.Instance.Usage()
	must(t, err)
	b.Shell("for n in 1 2 3 4; do timeout 2 sh -c 'while :; do :; done' & done; wait")
	after, err := b.Instance.Usage()
	must(t, err)
	const saved = 0.3
	if used, passed := after.CPUSeconds-before.CPUSeconds, time.Since(start).Seconds(); used <= 0 || used > passed+saved {
		t.Errorf("one CPU worked for %.2f s in %.2f s", used, passed)
	}
}

func TestAGuestPastItsMemoryLosesAProcessOrEndsAndKeepsSyncedWrites(t *testing.T) {
	_, b := running(t)
	b.Expect("echo kept > /file; sync; awk '/MemTotal/ {print $2}' /proc/meminfo", "131072")
	for _, hog := range []string{
		"mount -t tmpfs -o size=2g big /tmp; dd if=/dev/zero of=/tmp/fill bs=1M count=1000",
		"dd if=/dev/zero of=/dev/null bs=1000M count=1",
		`awk 'BEGIN { s = "x"; for (n = 0; n < 30; n++) s = s s }'`,
	} {
		code, output, err := b.Instance.Guest().Run(b.Context(), []string{"sh", "-c", hog}, 0)
		if err == nil && code != 128+9 {
			t.Errorf("%s exited with %d: %s", hog, code, output)
		}
		if err != nil {
			if err := b.Ended(); err == nil || !strings.Contains(err.Error(), "out of memory") {
				t.Errorf("%s ended it with %v", hog, err)
			}
			b.Start(api.DepthCold)
		}
		b.Expect("cat /file", "kept")
	}
}

func TestAnEarlierLossToTheMemoryLimitIsNotBlamedForALaterEnd(t *testing.T) {
	_, b := running(t)
	v := b.Driver.VM(b.Key).(*vm)
	// It goes first, and the guest does not miss it.
	hog := exec.Command("sh", "-c", "echo 1000 > /proc/self/oom_score_adj; exec tail /dev/zero")
	must(t, v.Cgroup.Guest().Start(hog, hog.Start))
	if err := hog.Wait(); !v.Cgroup.RanOutOfMemory() {
		t.Fatalf("the limit killed nothing: %v", err)
	}
	b.Expect("echo alive", "alive")
	v.Kill()
	if err := b.Ended(); err == nil || strings.Contains(err.Error(), "memory") {
		t.Errorf("it ended with %v", err)
	}
}

func TestAFullDiskRefusesWritesUntilThereIsRoom(t *testing.T) {
	_, b := running(t)
	b.Expect(`fallocate -l 9G /a; mkdir /b; for n in $(seq 200); do fallocate -l 16M /b/$n 2>&1 || break; done | grep -o 'No space'
dd if=/dev/zero of=/c bs=1M count=50 2>&1 | grep -o 'No space'`, "No space\nNo space")
	b.Park()
	b.Driver.MakeRoom(0)
	b.Start(api.DepthMemory)
	b.Expect("rm -r /a /b /c; echo room > /file; cat /file", "room")
}

func TestFilesKeepTheirOwnersAndModes(t *testing.T) {
	_, b := running(t)
	b.Shell("touch /a /b; chown 1000:2000 /a; chmod 4750 /a; chown 65535 /b; ln /a /c; sync")
	b.Must(b.Instance.Stop())
	b.Start(api.DepthCold)
	b.Expect("stat -c '%u:%g %a %h' /a /b", "1000:2000 4750 2\n65535:0 644 1")
}

func TestASandboxIsNotRootAndLeavesNothingOnTheHost(t *testing.T) {
	_, b := running(t)
	v := b.Driver.VM(b.Key).(*vm)
	members, err := os.ReadFile(filepath.Join(v.Cgroup.Guest().Memory, "cgroup.procs"))
	must(t, err)
	pids, sentries := strings.Fields(string(members)), 0
	for _, pid := range pids {
		command, _ := os.ReadFile("/proc/" + pid + "/cmdline")
		if !strings.HasPrefix(string(command), "runsc-sandbox") && !strings.HasPrefix(string(command), "runsc-gofer") {
			continue
		}
		sentries++
		if status, err := os.ReadFile("/proc/" + pid + "/status"); err != nil || strings.Contains(string(status), fmt.Sprintf("Uid:\t%d\t", os.Getuid())) || !strings.Contains(string(status), "Seccomp:\t2") {
			t.Errorf("%.20q is not confined: %v\n%s", command, err, status)
		}
	}
	if sentries < 2 || slices.Contains(pids, strconv.Itoa(v.PID())) {
		t.Errorf("the cgroup holds %v, and the keeper is %d", pids, v.PID())
	}
	if own, _ := os.ReadFile(filepath.Join(v.Cgroup.Keeper().CPU, "cgroup.procs")); !slices.Contains(strings.Fields(string(own)), strconv.Itoa(v.PID())) {
		t.Errorf("the keeper is outside the CPU limit, which covers %q", own)
	}
	if mounts, _ := os.ReadFile("/proc/self/mounts"); strings.Contains(string(mounts), "/run/disk") {
		t.Error("the host sees the disk's mount")
	}
	if onLoopDevice(b) != (os.Getuid() == 0) {
		t.Error("root's disk, and no other, is to be on a loop device")
	}

	b.Must(b.Instance.Stop())
	for _, path := range []string{v.Cgroup.CPU, v.Cgroup.CPUAccount, v.Cgroup.Memory, v.Cgroup.PIDs} {
		if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("%s is left: %v", path, err)
		}
	}
	if onLoopDevice(b) {
		t.Error("the disk is still on a loop device")
	}
}

func onLoopDevice(b *drivertest.Box) bool {
	disk, _ := os.Stat(b.Folder().Disk())
	paths, _ := filepath.Glob("/sys/block/loop*/loop/backing_file")
	return slices.ContainsFunc(paths, func(path string) bool {
		name, _ := os.ReadFile(path)
		backing, _ := os.Stat(strings.TrimSpace(string(name)))
		return os.SameFile(disk, backing)
	})
}
