package gvisor

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/controller"
	"github.com/rouse-vm/rouse/controller/drivertest"
	"github.com/rouse-vm/rouse/gvisor/cgroup"
	"github.com/rouse-vm/rouse/gvisor/keeper"
	"github.com/rouse-vm/rouse/internal/driver"
	"github.com/rouse-vm/rouse/internal/testbed"
)

// members returns the processes of a group whose command lines hold a word.
func members(t *testing.T, g cgroup.Group, word string) (pids []int) {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(g.Memory, "cgroup.procs"))
	must(t, err)
	for field := range strings.FieldsSeq(string(text)) {
		command, _ := os.ReadFile("/proc/" + field + "/cmdline")
		if name, _, _ := strings.Cut(string(command), "\x00"); strings.Contains(name, word) {
			pid, _ := strconv.Atoi(field)
			pids = append(pids, pid)
		}
	}
	if len(pids) == 0 {
		t.Fatalf("%s has no %s", g.Memory, word)
	}
	return pids
}

// parkedAndSpare returns a sandbox that is parked with a file in its memory, and a spare that suits it.
func parkedAndSpare(t *testing.T) (*drivertest.Box, *spare) {
	t.Helper()
	r, b := running(t)
	b.Shell("echo disk > /file; echo memory > /dev/shm/file")
	b.Park()
	b.Driver.MakeRoom(0)
	s, err := r.spawn(b.Context(), b.Machine, r.agent)
	must(t, err)
	t.Cleanup(s.Close)
	return b, s
}

func TestASpareEndsWithItsServerAndTheNextRemovesItsCgroup(t *testing.T) {
	_, s := parkedAndSpare(t)
	s.leash.Close()
	<-s.Exited()
	must(t, s.Cgroup.Remove())

	// It is named as another process would have named it.
	left := s.Cgroup
	for _, dir := range []*string{&left.CPU, &left.CPUAccount, &left.Memory, &left.PIDs} {
		parts := strings.Split(filepath.Base(*dir), "-")
		*dir = filepath.Join(filepath.Dir(*dir), fmt.Sprintf("%s-%s-EARLIER-1", parts[0], parts[1]))
	}
	must(t, left.Create(cgroup.Limits{CPUs: 1, Memory: 1 << 20, Tasks: 1}))
	open(t)
	if _, err := os.Stat(left.Memory); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("%s is left: %v", left.Memory, errors.Join(err, left.Remove()))
	}
}

func TestASpareThatHasDiedCostsNoMemoryImage(t *testing.T) {
	b, s := parkedAndSpare(t)
	s.Kill()
	if _, err := s.Load(b.Context(), b.Folder(), b.Machine); err == nil || errors.Is(err, driver.ErrUnusable) {
		t.Errorf("got %v", err)
	}
	if _, err := inspect(b.Folder(), s.Origin); err != nil {
		t.Error(err)
	}
}

func TestASpareRefusesTheMemoryOfAnotherAgent(t *testing.T) {
	b, s := parkedAndSpare(t)
	path := b.Folder().Path(keeper.AgentFile)
	agent, err := os.ReadFile(path)
	must(t, errors.Join(err, os.Remove(path), os.WriteFile(path, agent, 0o555)))
	if _, err := s.Load(b.Context(), b.Folder(), b.Machine); !errors.Is(err, driver.ErrNoSpare) {
		t.Errorf("got %v", err)
	}
	b.Start(api.DepthMemory)
	b.Expect("cat /dev/shm/file", "memory")
}

func hasOpen(pid int, name string) bool {
	links, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid))
	return slices.ContainsFunc(links, func(link string) bool {
		path, _ := os.Readlink(link)
		return filepath.Base(path) == name
	})
}

func TestADiskThatCannotBeMountedCostsNoMemoryImage(t *testing.T) {
	b, _ := parkedAndSpare(t)
	disk := b.Folder().Disk()
	must(t, errors.Join(os.Rename(disk, disk+".whole"), os.WriteFile(disk, make([]byte, 1<<20), 0o600)))
	if _, _, err := b.Driver.Start(b.Context(), b.Machine); err == nil || !strings.Contains(err.Error(), "the disk") {
		t.Errorf("got %v", err)
	}
	must(t, os.Rename(disk+".whole", disk))
	b.Start(api.DepthMemory)
	b.Expect("cat /file /dev/shm/file", "disk\nmemory")
}

func TestAnImageWhoseGuestMayHaveRunIsNeverLoadedAgain(t *testing.T) {
	b, s := parkedAndSpare(t)
	image, err := inspect(b.Folder(), s.Origin)
	must(t, err)
	// Without its disk the restore waits, in a sentry that has the state open.
	disk, err := os.Open(b.Folder().Disk())
	must(t, errors.Join(err, syscall.Flock(int(disk.Fd()), syscall.LOCK_EX)))
	sentries := members(t, s.Cgroup.Guest(), "runsc-sandbox")
	go func() {
		defer disk.Close()
		_ = testbed.Poll(b.Context(), func() (bool, error) {
			at := slices.IndexFunc(sentries, func(pid int) bool { return hasOpen(pid, keeper.StateFile) })
			return at >= 0 && syscall.Kill(sentries[at], syscall.SIGKILL) == nil, nil
		})
	}()
	if _, err := s.restore(b.Context(), b.Folder(), b.Machine, image); !errors.Is(err, driver.ErrUnusable) {
		t.Errorf("got %v", err)
	}
	// The driver marks the image parked after any failure.
	must(t, os.WriteFile(b.Folder().Path("mark"), []byte("P"), 0o600))
	if reason := b.Start(api.DepthCold).ColdReason; !strings.Contains(reason, keeper.MayHaveRun) {
		t.Errorf("the reason is %q", reason)
	}
	b.Expect("cat /file", "disk")
}

func TestACrashInAHandOverKeepsTheImageUnlessItsGuestMayHaveRun(t *testing.T) {
	b, s := parkedAndSpare(t)
	f := b.Folder()
	keepsMemory := func() bool {
		t.Helper()
		found, err := b.Driver.Recover(b.Context())
		must(t, err)
		return found[slices.IndexFunc(found, func(r controller.Recovered) bool { return r.Key == b.Key })].HasMemory
	}
	noteUnrun(f)
	must(t, f.Spend())
	if !keepsMemory() {
		t.Fatal("the image was lost before a keeper had the folder")
	}
	noteUnrun(f)
	must(t, s.spendAndAssign(b.Context(), f, b.Machine))
	if !keepsMemory() {
		t.Fatal("the image was lost before the keeper had its order")
	}
	b.Start(api.DepthMemory)
	b.Expect("cat /file /dev/shm/file", "disk\nmemory")
	if isUnrun(f) {
		t.Error("the note has outlasted the restore")
	}

	// A crash of the host can bring back a note that was removed.
	b.Park()
	b.Driver.MakeRoom(0)
	must(t, errors.Join(os.Symlink("an earlier boot", f.Path(keeper.UnrunFile)), f.Spend()))
	if keepsMemory() {
		t.Error("an image was kept on the word of an earlier boot")
	}
}
