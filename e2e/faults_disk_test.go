package e2e

import (
	"bytes"
	"net/http"
	"strings"
	"testing"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/gvisor"
	"github.com/rouse-vm/rouse/internal/testbed"
	"github.com/rouse-vm/rouse/internal/testbed/steps"
)

const (
	smallDisk    = 1024 * api.MiB
	smallReserve = 256 * api.MiB
	plenty       = 2 * smallReserve
)

// onSmallDisk gives a test a server whose data folder is on a file system that it can fill.
func onSmallDisk(t *testing.T, fileSystem string, args ...string) stage {
	t.Helper()
	t.Parallel()
	args = append([]string{"--disk-reserve", smallReserve.String()}, args...)
	return newStage(lifeRig{cliUser{testbed.NewWith(t, testbed.Options{Args: args, Disk: testbed.Disk{Type: fileSystem, Size: smallDisk}}), t}})
}

// fullDisk is another program taking all the space that is left, once the reserve has been checked.
var fullDisk = fault{
	name: "a full disk", fails: true, code: api.CodeDiskFull,
	strike: func(s stage, step steps.Step) bool {
		// Only these take space.
		takes := step.Call == "create" || step.Call == "write" || step.Call == "mkdir" || step.Call == "link"
		return (takes && strings.Contains(step.Target, "/") || ordersAKeeper(step)) && s.Leave(0) == nil
	},
	mend: func(s stage) {
		s.answers(s.bystander, "/instance", s.bystanderMemory, "")
		s.Check(s.Leave(plenty))
	},
}

// ordersAKeeper finds the steps at which gVisor writes a memory image, in a process of its own.
func ordersAKeeper(step steps.Step) bool {
	return testbed.Runtime() == gvisor.Name && step.Call == "send" && step.Target == "control.sock"
}

// storingWork is the operations that store much.
func storingWork() (all []work) {
	for _, w := range everyWork {
		if w.name == "park" || w.name == "fork" || w.name == "import" || strings.HasPrefix(w.name, "snapshot") {
			all = append(all, w)
		}
	}
	return all
}

func TestAFullDiskFailsOnlyWhatNeedsSpace(t *testing.T) {
	s := onSmallDisk(t, "tmpfs")
	s.step("in the middle of an operation", func(s stage) {
		for _, w := range storingWork() {
			// It is the first write of much, and so must fail.
			big := func(step steps.Step) bool {
				return step.Call == "write" && !strings.Contains(step.Target, "journal") || ordersAKeeper(step)
			}
			if op, struck := s.try(w, fullDisk, big); !struck || op.Status == api.OperationSucceeded {
				s.t.Errorf("the %s met the fault: %t, and gave %+v", w.name, struck, op)
			}
		}
	})
	s.step("the reserve", stage.checkReserve)
	s.step("a guest that fills it", stage.checkOverdraft)
	s.step("with not a byte left", stage.checkFullDisk)
}

func (s stage) checkReserve() {
	ctx := s.t.Context()
	source := s.snapshot(s.subject, "source", false)
	s.Check(s.Leave(smallReserve * 3 / 4))
	for _, line := range []string{"new", "fork " + s.subject, "snapshot create " + s.subject + " more", "snapshot restore " + source.ID, "upgrade --image base " + s.subject} {
		s.fails(api.CodeDiskFull, "--disk-reserve", line)
	}
	if _, err := s.Client.ImportImage(ctx, "more", bytes.NewReader(nil)); api.CodeOf(err) != api.CodeDiskFull {
		s.t.Errorf("an import gave %v", err)
	}
	// The reserve is there for these.
	s.Park(s.subject)
	s.checkRecord(s.subject)

	s.Check(s.Leave(smallReserve / 8))
	s.fails(api.CodeDiskFull, "park without memory", "park "+s.subject)
	s.answers(s.subject, "/instance", s.memory, "")
	s.Check(s.Leave(plenty))
	s.checkAftermath(api.Operation{}, false, false)
}

func (s stage) checkOverdraft() {
	greedy := s.fork(s.subject, 1)[0].ID
	s.Check(s.Leave(smallReserve + 16*api.MiB))
	// Its pace is to this reserve what a fast disk's is to the default one.
	s.background(greedy, "while dd if=/dev/zero bs=1M count=4 status=none >> /root/big; do sync; sleep 0.05; done")
	if box := s.AwaitStatus(greedy, api.StatusParked); !strings.Contains(box.Reason, "kept writing") || s.Free() < smallReserve/8 {
		s.t.Errorf("it was parked with %s free, since %s", s.Free(), box.Reason)
	}
	wantRouterProblem(s.t, s.Send(s.Request(http.MethodGet, greedy, "/", nil)), http.StatusInsufficientStorage, api.CodeDiskFull, "stays parked")
	s.checkRecord(s.subject)

	s.Check(s.Leave(plenty))
	s.answers(greedy, "/instance", s.memory)
	s.remove(greedy)
	s.checkAftermath(api.Operation{}, false, false)
}

func (s stage) checkFullDisk() {
	ctx := s.t.Context()
	spare := s.fork(s.subject, 1)[0].ID
	snapshot := s.snapshot(s.subject, "spare", false)
	s.Done(s.importCall(ctx, ""))
	s.sh(spare, "sync")
	s.Check(s.Leave(0))
	// It touches memory that it has never used.
	s.Get(s.bystander, "/fill?mib=32")
	s.Kill()
	s.Check(s.Restart(ctx))
	for _, remove := range []func() error{
		func() error { return s.Client.RemoveImage(ctx, "again") },
		func() error { return s.Client.RemoveSnapshot(ctx, snapshot.ID) },
		func() error { _, err := s.Await(s.Client.Remove(ctx, spare, "")); return err },
	} {
		s.Check(s.Leave(0))
		s.Check(remove())
	}

	if s.Sandbox(s.subject).Runtime == "microvm" {
		s.Check(s.Leave(0))
		writer := startCLI(s.t, s.T, "exec", s.subject, "--", "sh", "-ec", "echo begun; sleep 0.2; yes | head -c 8000000 > /root/late; sync; echo written")
		writer.expect("begun")
		s.Eventually("the guest waits for room", func() bool { return !s.responds(s.subject) })
		s.Check(s.Leave(plenty))
		writer.expect("written")
		s.want("what it wrote meanwhile", s.sh(s.subject, "echo 3 > /proc/sys/vm/drop_caches; grep -c y /root/late"), "4000000")
	}
	s.Check(s.Leave(plenty))
	s.checkAftermath(api.Operation{}, false, false)
}
