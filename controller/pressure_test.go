package controller_test

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/guest/protocol"
)

var sleepy = api.Settings{IdleTTL: duration(time.Hour)}

// crowd makes sandboxes named s0 and up. The last of them fill the node, and the others are parked.
func (r *rig) crowd(parked int, settings api.Settings) {
	r.t.Helper()
	for n := range parked + room {
		if id := r.create(fmt.Sprint("s", n), settings).ID; n < parked {
			r.park(id)
		}
	}
}

// wantWait sends a request, and compares its outcome and, to the second, its wait.
func (r *rig) wantWait(ref string, code api.Code, wait time.Duration) {
	r.t.Helper()
	start := time.Now()
	want(r, "the request's code", codeOf(r.send(ref)), code)
	want(r, "its wait", time.Since(start).Round(time.Second), wait)
}

func TestPressureParksOnlyEnoughOfTheLongestIdle(t *testing.T) {
	withRig(t, func(r *rig) {
		r.create("large", api.Settings{Memory: 2 * size})
		r.park("large")
		r.create("pinned", api.Settings{})
		for _, name := range []string{"first", "second", "third"} {
			r.create(name, sleepy)
		}
		first, second := r.admit("first"), r.admit("second")
		time.Sleep(time.Minute)
		r.wantWait("large", api.CodeWorkspaceFull, time.Second)
		r.wantStatus("third", api.StatusRunning)

		second.Release()
		time.Sleep(time.Second)
		first.Release()
		time.Sleep(time.Minute)
		want(r, "an explicit wake", codeOf(r.Wake(r.ctx, "large", api.WakeRequest{}, "")), api.CodeWorkspaceFull)
		r.wantWait("large", "", 0)
		r.wantStatus("first", api.StatusRunning)
		want(r, "the number parked", len(r.list(api.SandboxFilter{Status: api.StatusParked})), 2)
	})
}

func TestARequestIsRefusedAtOnceIfNoSandboxMayBeParked(t *testing.T) {
	withRig(t, func(r *rig) {
		r.crowd(1, api.Settings{})
		r.wantWait("s0", api.CodeWorkspaceFull, 0)
		r.park("s1")
		r.wantWait("s0", "", 0)
	})
}

func TestARequestWaitsForASandboxToHaveBeenQuiet(t *testing.T) {
	withRig(t, func(r *rig) {
		r.crowd(1, sleepy)
		time.Sleep(time.Second)
		r.wantWait("s0", "", 2*time.Second)
		want(r, "the number parked", len(r.list(api.SandboxFilter{Status: api.StatusParked})), 1)
	})
}

func TestARequestDoesNotWaitForSandboxesInSteadyUse(t *testing.T) {
	withRig(t, func(r *rig) {
		r.crowd(1, sleepy)
		var users sync.WaitGroup
		for n := range room {
			users.Go(func() {
				for range 40 {
					r.admit(fmt.Sprint("s", 1+n)).Release()
					time.Sleep(200 * time.Millisecond)
				}
			})
		}
		time.Sleep(5 * time.Second)
		r.wantWait("s0", api.CodeWorkspaceFull, time.Second)
		users.Wait()
	})
}

func TestABurstGetsRoomInTheOrderThatItCameUntilItsWaitIsOver(t *testing.T) {
	withRig(t, func(r *rig) {
		const burst = 5 * room
		r.crowd(burst, sleepy)
		time.Sleep(time.Minute)
		var callers sync.WaitGroup
		var outcomes [burst]string
		for n := range 2 * burst {
			callers.Go(func() {
				start := time.Now()
				if outcome := fmt.Sprint(codeOf(r.send(fmt.Sprint("s", n/2))), time.Since(start).Round(time.Second)); n%2 == 0 {
					outcomes[n/2] = outcome
				}
			})
			synctest.Wait()
		}
		callers.Wait()
		for n, outcome := range outcomes {
			want(r, fmt.Sprint("request ", n), outcome, []string{"0s", "3s", "6s", "9s", "workspaceFull10s"}[n/room])
		}
	})
}

func TestNothingIsParkedForACallerWhoHasLeft(t *testing.T) {
	withRig(t, func(r *rig) {
		r.crowd(1, sleepy)
		impatient, cancel := context.WithTimeout(r.ctx, time.Second)
		defer cancel()
		_, err := r.Admit(impatient, "s0", true)
		want(r, "the error", err, context.DeadlineExceeded)
		time.Sleep(time.Minute)
		want(r, "the number running", len(r.list(api.SandboxFilter{Status: api.StatusRunning})), room)
		r.wantStatus("s0", api.StatusParked)
	})
}

func TestTheLineNeitherParksNorWaitsForAGuestThatIsKeptAwake(t *testing.T) {
	withRig(t, func(r *rig) {
		r.crowd(1, sleepy)
		lease := r.admit("s1")
		_, err := r.Journal().Spawn(r.ctx, lease.SandboxID(), lease.Guest(), protocol.Process{Args: []string{"build"}}, true)
		r.check(err)
		lease.Release()
		time.Sleep(time.Minute)
		for n := 2; n <= room; n++ {
			r.admit(fmt.Sprint("s", n)).Release()
		}
		r.inside("s1", func(state *fakeState) { state.memory.stallsPulls = true })
		r.wantWait("s0", "", 3*time.Second)
		r.wantStatus("s1", api.StatusRunning)
		r.inside("s1", func(state *fakeState) { state.memory.stallsPulls = false })
	})
}

func TestPressureTriesEachSandboxOnceWhileParksFail(t *testing.T) {
	withRig(t, func(r *rig) {
		r.crowd(1, sleepy)
		time.Sleep(time.Minute)
		r.driver.failAt(errInjected, "Park")
		want(r, "the request's code", codeOf(r.send("s0")), api.CodeWorkspaceFull)
		want(r, "the failed parks", len(r.events("", api.EventWarning)), room)
	})
}

func TestATTLEndsAParkedSandboxHoweverItWasSet(t *testing.T) {
	withRig(t, func(r *rig) {
		for name, ttl := range map[string]time.Duration{"created": time.Minute, "shortened": time.Hour, "lengthened": time.Second, "restarted": 3 * time.Minute} {
			r.park(r.create(name, api.Settings{TTL: duration(ttl)}).ID)
			if name == "lengthened" {
				r.update(name, api.UpdateRequest{TTL: duration(time.Hour)})
			}
		}
		time.Sleep(61 * time.Second)
		r.wantStatus("created", api.StatusTerminated)
		r.update("shortened", api.UpdateRequest{TTL: duration(2 * time.Minute)})
		time.Sleep(time.Minute)
		r.wantStatus("shortened", api.StatusTerminated)
		r.crash(true)
		time.Sleep(time.Minute)
		r.wantStatus("restarted", api.StatusTerminated)
		r.wantStatus("lengthened", api.StatusParked)
	})
}
