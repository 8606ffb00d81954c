package controller_test

import (
	"fmt"
	"syscall"
	"testing"
	"time"

	"github.com/rouse-vm/rouse/api"
)

func TestAFailedCopyLeavesItsSourceAsItWasAndNoFiles(t *testing.T) {
	for _, step := range []string{"Freeze", "Capture", "Start"} {
		withRig(t, func(r *rig) {
			boot := r.memory(r.create("a", api.Settings{}).ID).boot
			kept := r.snapshot("a", "kept", true)
			r.driver.failAt(syscall.ENOSPC, step, "Copy")
			outcomes := []api.Operation{
				r.ended(r.Fork(r.ctx, "a", api.ForkRequest{Count: 2}, "")),
				r.ended(r.Restore(r.ctx, kept.ID, api.RestoreRequest{}, "")),
			}
			if step != "Start" {
				outcomes = append(outcomes, r.ended(r.Snapshot(r.ctx, "a", api.SnapshotRequest{Name: "lost", WithMemory: true}, "")))
			}
			for _, op := range outcomes {
				want(r, "the "+string(op.Kind), op.Status, api.OperationFailed)
			}
			want(r, "the number of stored states", r.stored(), 2)
			want(r, "the number of failed copies", len(r.list(api.SandboxFilter{Status: api.StatusFailed, Parent: "a"})), 3)
			r.wantAnswer("a", "")
			want(r, "the source's boot", r.memory("a").boot, boot)
		})
	}
}

func TestOneChildsFailureDoesNotStopItsSiblings(t *testing.T) {
	withRig(t, func(r *rig) {
		r.create("a", api.Settings{})
		starts := 0
		r.driver.locked(func() {
			r.driver.fault = func(step string) error {
				if step == "Start" {
					if starts++; starts == 2 {
						return errInjected
					}
				}
				return nil
			}
		})
		outcomes := map[api.Code]int{}
		for _, child := range r.done(r.Fork(r.ctx, "a", api.ForkRequest{Count: room}, "")).Children {
			if child.Error == nil {
				r.wantAnswer(child.SandboxID, "")
			} else {
				outcomes[child.Error.Code]++
			}
		}
		want(r, "the failures", fmt.Sprint(outcomes), "map[bootFailed:1 workspaceFull:1]")
	})
}

func TestAForkWithATakenNameMakesNoChild(t *testing.T) {
	withRig(t, func(r *rig) {
		r.create("a", api.Settings{})
		r.create("b", api.Settings{})
		for _, name := range []string{"a", "b"} {
			want(r, "the refusal", codeOf(r.Fork(r.ctx, "a", api.ForkRequest{Names: []string{"free", name}}, "")), api.CodeAlreadyExists)
		}
		want(r, "the number of sandboxes", len(r.list(api.SandboxFilter{})), 2)
	})
}

func TestARestoreThatHasBegunOutlivesItsSnapshot(t *testing.T) {
	withRig(t, func(r *rig) {
		r.create("a", api.Settings{})
		r.write("a", "/note", "kept")
		restore, err := r.Restore(r.ctx, r.snapshot("a", "s", true).ID, api.RestoreRequest{Name: "b", WithMemory: true}, "")
		r.done(r.Remove(r.ctx, "a", ""))
		r.done(restore, err)
		want(r, "the note", r.read("b", "/note"), "kept")
	})
}

func TestARestoreOfAnotherSizeIsHeldToTheCeilings(t *testing.T) {
	withRig(t, func(r *rig) {
		r.create("a", api.Settings{})
		id := r.snapshot("a", "s", true).ID
		_, err := r.SetPolicy(r.ctx, api.Policy{Ceilings: api.Ceilings{MaxMemory: 2 * size}})
		r.check(err)
		for request, code := range map[api.RestoreRequest]api.Code{
			{Memory: 3 * size}: api.CodePolicyViolation, {CPUs: 3}: api.CodeInvalid, {CPUs: 2, WithMemory: true}: api.CodeInvalid,
		} {
			want(r, "the refusal", codeOf(r.Restore(r.ctx, id, request, "")), code)
		}
		r.done(r.Restore(r.ctx, id, api.RestoreRequest{Name: "b", CPUs: 2, Memory: 2 * size}, ""))
		want(r, "the CPUs", r.memory("b").machine.CPUs, 2)
	})
}

func TestAScheduleKeepsItsNumberAndItsBeatAcrossARestart(t *testing.T) {
	withRig(t, func(r *rig) {
		r.create("a", api.Settings{SnapshotSchedule: &api.Schedule{Every: api.Duration(time.Minute), Keep: 2}})
		taken := func() int { return len(r.events("a", api.EventSnapshot)) }
		time.Sleep(200 * time.Second)
		want(r, "the number taken", taken(), 3)
		r.crash(true)
		time.Sleep(50 * time.Second)
		want(r, "the number taken", taken(), 4)
		r.park("a")
		time.Sleep(5 * time.Minute)
		want(r, "the number taken", taken(), 4)
		want(r, "the number kept", len(r.snapshots("a")), 2)
	})
}

func TestAnUpgradeThatFailsAtAnyStepLeavesTheOldImageAndDisk(t *testing.T) {
	for _, step := range []string{"Create", "Export", "Import", "Command"} {
		withRig(t, func(r *rig) {
			r.importImage("v1")
			r.create("a", api.Settings{})
			r.write("a", "/scratch", "kept")
			r.park("a")
			r.driver.failAt(errInjected, step)
			r.wantText(r.ended(r.Upgrade(r.ctx, "a", api.UpgradeRequest{Image: "v1"}, "")).Error.Detail, "stays on image base")
			r.driver.failAt(nil)
			r.wantAnswer("a", api.DepthCold)
			want(r, "the file", r.read("a", "/scratch"), "kept")
			want(r, "the number of stored states", r.stored(), 1)
		})
	}
}

func TestACrashAtAnyPointOfAnUpgradeLosesNoData(t *testing.T) {
	images := map[string]bool{}
	for steps := range time.Duration(24) {
		withRig(t, func(r *rig) {
			r.importImage("v1")
			r.create("a", api.Settings{})
			r.write("a", "/data/db", "rows")
			op, err := r.Upgrade(r.ctx, "a", api.UpgradeRequest{Image: "v1"}, "")
			time.Sleep(steps*stepTime + stepTime/2)
			r.crash(true)
			upgraded := r.ended(op, err).Error == nil
			r.wake("a")
			want(r, "the data", r.read("a", "/data/db"), "rows")
			want(r, "it is on the new image", r.get("a").Image == "v1", upgraded)
			images[r.get("a").Image] = true
		})
	}
	if len(images) != 2 {
		t.Errorf("the crashes did not span the upgrade: %v", images)
	}
}
