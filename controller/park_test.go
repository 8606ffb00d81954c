package controller_test

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/guest/protocol"
)

func TestEachOperationTakesItsStepsInOrder(t *testing.T) {
	withRig(t, func(r *rig) {
		r.create("a", api.Settings{Hooks: api.Hooks{OnBoot: hook("onBoot"), OnWake: hook("onWake"), OnFork: hook("onFork"), BeforePark: hook("beforePark")}})
		r.wantSteps("Create Start Resume Boot Command onBoot")
		r.snapshot("a", "disk", false)
		r.wantSteps("Sync Capture Resume")
		r.done(r.Fork(r.ctx, "a", api.ForkRequest{}, ""))
		r.wantSteps("Freeze Capture Resume Start Resume onFork")
		r.park("a")
		r.wantSteps("beforePark Freeze Park")
		r.wantAnswer("a", api.DepthMemory)
		r.wantSteps("Start Resume onWake Dial")
		r.parkCold("a")
		r.wantSteps("beforePark StopAll Unmount Stop")
		r.wantAnswer("a", api.DepthCold)
		r.wantSteps("Start Resume Boot Command onBoot onWake Dial")
		r.done(r.Remove(r.ctx, "a", ""))
		r.wantSteps("Remove Remove")
	})
}

func TestAParkWaitsForWorkInFlightButNotForLong(t *testing.T) {
	withRig(t, func(r *rig) {
		r.create("a", api.Settings{})
		for work, wait := range map[time.Duration]time.Duration{2 * time.Second: 2 * time.Second, 30 * time.Second: 5 * time.Second} {
			time.AfterFunc(work, r.admit("a").Release)
			op := r.park("a")
			want(r, "the wait", op.EndedAt.Sub(op.StartedAt).Round(time.Second), wait)
		}
	})
}

func TestAParkRecallsALease(t *testing.T) {
	withRig(t, func(r *rig) {
		r.create("a", api.Settings{})
		lease := r.admit("a")
		want(r, "recalled before a park", lease.Recalled(), false)
		time.AfterFunc(time.Second, func() {
			defer lease.Release()
			want(r, "recalled during a park", lease.Recalled(), true)
		})
		r.park("a")
	})
}

func TestAFailedParkLeavesTheSandboxServing(t *testing.T) {
	withRig(t, func(r *rig) {
		r.create("a", api.Settings{})
		r.driver.failAt(errInjected, "Park")
		r.wantText(r.ended(r.Park(r.ctx, "a", api.ParkRequest{}, "")).Error.Detail, errInjected.Error())
		r.wantAnswer("a", "")
		r.driver.failAt(errInjected, "Freeze")
		r.park("a")
		r.wantText(r.events("a", api.EventWarning)[1].Message, "did not freeze")
	})
}

func TestAPassingErrorKeepsTheMemoryImage(t *testing.T) {
	withRig(t, func(r *rig) {
		r.create("a", api.Settings{})
		r.park("a")
		r.driver.failAt(errInjected, "Start")
		want(r, "a request", codeOf(r.send("a")), api.CodeBootFailed)
		want(r, "the memory image is there", r.wantStatus("a", api.StatusParked).HasMemory, true)
		r.driver.failAt(nil)
		r.wantAnswer("a", api.DepthMemory)

		r.park("a")
		r.inside("a", func(state *fakeState) { state.damaged = true })
		r.wantAnswer("a", api.DepthCold)
		r.wantText(r.get("a").Reason, "truncated")
	})
}

func TestCallersShareOneWakeThatOutlivesTheFirst(t *testing.T) {
	withRig(t, func(r *rig) {
		r.create("a", api.Settings{Hooks: api.Hooks{OnWake: hook("slow")}})
		r.park("a")
		want(r, "a request that may not wake", codeOf(r.Admit(r.ctx, "a", false)), api.CodeParked)
		impatient, cancel := context.WithTimeout(r.ctx, time.Second)
		defer cancel()
		_, err := r.Admit(impatient, "a", true)
		want(r, "the first caller's error", err, context.DeadlineExceeded)

		var callers sync.WaitGroup
		for range 4096 {
			callers.Go(func() {
				if lease, err := r.Admit(r.ctx, "a", true); err != nil {
					t.Error(err)
				} else {
					lease.Release()
				}
			})
		}
		synctest.Wait()
		want(r, "one caller more", codeOf(r.send("a")), api.CodeTooManyHeld)
		callers.Wait()
		want(r, "the number of wakes", r.metric("rouse_wake_seconds", ""), 1)
	})
}

func TestAHookEndsAtItsTimeLimitAndAHeldRequestAtItsOwn(t *testing.T) {
	withRig(t, func(r *rig) {
		r.create("a", api.Settings{Hooks: api.Hooks{BeforePark: hook("hang"), OnWake: &api.Hook{Command: []string{"hang"}, Timeout: api.Duration(3 * time.Minute)}}})
		op := r.park("a")
		want(r, "the park's length", op.EndedAt.Sub(op.StartedAt).Round(time.Second), 30*time.Second)
		want(r, "a request", codeOf(r.send("a")), api.CodeTimeout)
		r.wantAnswer("a", api.DepthMemory)
		want(r, "the number of failures", len(r.events("a", api.EventHookFailed)), 2)
	})
}

func TestASandboxThatKeepsDyingIsWokenLessAndLessOften(t *testing.T) {
	withRig(t, func(r *rig) {
		r.create("a", api.Settings{})
		dies := func() time.Time {
			r.kill("a")
			synctest.Wait()
			r.wantStatus("a", api.StatusFailed)
			return time.Now()
		}
		for _, seconds := range []time.Duration{0, 1, 2, 4} {
			died := dies()
			r.wantAnswer("a", api.DepthCold)
			want(r, "the back-off", time.Since(died).Round(time.Second), seconds*time.Second)
		}
		dies()
		want(r, "a request", codeOf(r.send("a")), api.CodeUnavailable)
		r.wake("a")
		time.Sleep(time.Minute)
		dies()
		r.wantAnswer("a", api.DepthCold)
	})
}

func TestOnlyWorkMovesTheIdleDeadline(t *testing.T) {
	withRig(t, func(r *rig) {
		r.create("a", api.Settings{IdleTTL: duration(10 * time.Second)})
		lease := r.admit("a")
		time.Sleep(time.Minute)
		lease.Release()
		time.Sleep(9 * time.Second)
		r.wantStatus("a", api.StatusRunning)
		r.snapshot("a", "quiet", true)
		time.Sleep(2 * time.Second)
		r.wantStatus("a", api.StatusParked)
	})
}

func TestAKeepAwakeProcessHoldsOffTheIdleParkUntilItEnds(t *testing.T) {
	withRig(t, func(r *rig) {
		id := r.create("a", api.Settings{IdleTTL: duration(2 * time.Second)}).ID
		lease := r.admit("a")
		_, err := r.Journal().Spawn(r.ctx, id, lease.Guest(), protocol.Process{Args: []string{"build"}}, true)
		r.check(err)
		lease.Release()
		time.Sleep(time.Minute)
		r.wantStatus("a", api.StatusRunning)
		r.inside("a", func(state *fakeState) {
			for process := range state.memory.processes {
				state.memory.processes[process] = protocol.PhaseExited
			}
		})
		time.Sleep(3 * time.Second)
		r.wantStatus("a", api.StatusParked)
	})
}

func TestWithoutRedisNothingParksButTheAbsoluteTTLHolds(t *testing.T) {
	withRig(t, func(r *rig) {
		r.deadlines.locked(func() { r.deadlines.down = true })
		r.create("idle", api.Settings{IdleTTL: duration(time.Second)})
		r.create("expiring", api.Settings{TTL: duration(time.Minute)})
		time.Sleep(59 * time.Second)
		r.wantStatus("expiring", api.StatusRunning)
		time.Sleep(2 * time.Second)
		r.wantStatus("expiring", api.StatusTerminated)
		r.wantStatus("idle", api.StatusRunning)
		r.deadlines.locked(func() { r.deadlines.down = false })
		time.Sleep(time.Second)
		r.wantStatus("idle", api.StatusParked)
	})
}

func TestAUsersCallWaitsForAParkThatRouseBegan(t *testing.T) {
	withRig(t, func(r *rig) {
		r.create("a", api.Settings{IdleTTL: duration(time.Second), Hooks: api.Hooks{BeforePark: hook("slow")}})
		time.Sleep(2 * time.Second)
		r.wantStatus("a", api.StatusParking)
		want(r, "the wake", r.wake("a").Wake, api.DepthMemory)
	})
}
