package controller_test

import (
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rouse-vm/rouse/api"
)

func TestARefusedCreateLeavesNothing(t *testing.T) {
	withRig(t, func(r *rig) {
		r.create("taken", api.Settings{})
		_, err := r.SetPolicy(r.ctx, api.Policy{Ceilings: api.Ceilings{MaxTTL: api.Duration(time.Hour)}})
		r.check(err)
		for _, c := range []struct {
			request api.CreateRequest
			code    api.Code
		}{
			{request("taken", api.Settings{}), api.CodeAlreadyExists},
			{request("Bad Name", api.Settings{}), api.CodeInvalid},
			{request("a", api.Settings{CPUs: 3}), api.CodeInvalid},
			{request("a", api.Settings{Image: "missing"}), api.CodeNotFound},
			{request("a", api.Settings{Secrets: []string{"MISSING"}}), api.CodeNotFound},
			{api.CreateRequest{Template: "missing"}, api.CodeNotFound},
			{request("a", api.Settings{TTL: duration(2 * time.Hour)}), api.CodePolicyViolation},
			{request("a", api.Settings{Memory: room * size}), api.CodeWorkspaceFull},
		} {
			want(r, "the refusal", codeOf(r.Create(r.ctx, c.request, "")), c.code)
		}
		want(r, "the number of sandboxes", len(r.list(api.SandboxFilter{})), 1)
		want(r, "the number of events", len(r.events("")), 2)
	})
}

func TestASandboxThatDidNotBootIsFailedUntilItIsWoken(t *testing.T) {
	for _, step := range []string{"Start", "Resume", "Boot", "Command"} {
		withRig(t, func(r *rig) {
			r.driver.failAt(errInjected, step)
			want(r, "the outcome", r.ended(r.Create(r.ctx, request("a", api.Settings{}), "")).Error.Code, api.CodeBootFailed)
			r.wantText(r.wantStatus("a", api.StatusFailed).Reason, errInjected.Error())
			r.audit()
			r.driver.failAt(nil)
			want(r, "the wake", r.wake("a").Wake, api.DepthCold)
			want(r, "the reason", r.get("a").Reason, "")
		})
	}
}

func TestASandboxWithNoDiskCanOnlyBeRemoved(t *testing.T) {
	withRig(t, func(r *rig) {
		r.driver.failAt(syscall.ENOSPC, "Create")
		want(r, "the outcome", r.ended(r.Create(r.ctx, request("a", api.Settings{}), "")).Error.Code, api.CodeDiskFull)
		r.wantText(r.ended(r.Wake(r.ctx, "a", api.WakeRequest{}, "")).Error.Detail, "can only be removed")
		r.removeAll()
	})
}

func TestAPortThatNeverListensFailsTheCreateAndNotTheSandbox(t *testing.T) {
	withRig(t, func(r *rig) {
		create := request("a", api.Settings{IdleTTL: duration(time.Second)})
		create.WaitPort = deafPort
		op := r.ended(r.Create(r.ctx, create, ""))
		want(r, "the outcome", op.Error.Code, api.CodePortNotListening)
		want(r, "the wait", op.EndedAt.Sub(op.StartedAt).Round(time.Second), 2*time.Minute)
		r.wantStatus("a", api.StatusRunning)
	})
}

func TestARemovalThatCannotCleanUpIsFailedAndCanBeRepeated(t *testing.T) {
	withRig(t, func(r *rig) {
		r.create("a", api.Settings{})
		r.park("a")
		r.driver.failAt(errInjected, "Remove")
		r.ended(r.Remove(r.ctx, "a", ""))
		r.wantText(r.wantStatus("a", api.StatusFailed).Reason, "could not clean up")
		r.removeAll()
		want(r, "a request", codeOf(r.send("a")), api.CodeRemoved)
		r.create("a", api.Settings{})
		r.wantAnswer("a", "")
	})
}

func TestAnUpdateChangesOnlyWhatItNames(t *testing.T) {
	withRig(t, func(r *rig) {
		before := r.create("a", api.Settings{IdleTTL: duration(time.Hour), TTL: duration(48 * time.Hour), Ports: []api.Port{{Port: 80}}})
		after := r.update("a", api.UpdateRequest{Name: new("b")})
		want(r, "the idle deadline", after.IdleDeadline, before.IdleDeadline)
		want(r, "the expiry", after.ExpiresAt, before.ExpiresAt)
		want(r, "the URL", after.Ports[0].URL, "http://80-b")
		want(r, "the old name", codeOf(r.Get(r.ctx, "a")), api.CodeNotFound)

		time.Sleep(10 * time.Minute)
		want(r, "a TTL that has long run out", codeOf(r.Update(r.ctx, "b", api.UpdateRequest{TTL: duration(5 * time.Minute)})), api.CodeInvalid)
		r.update("b", api.UpdateRequest{IdleTTL: duration(time.Minute)})
		time.Sleep(time.Second)
		r.wantStatus("b", api.StatusParked)
	})
}

func TestHistoryAndUnusedImagesAreKeptForTheirStatedTimes(t *testing.T) {
	withRig(t, func(r *rig) {
		r.importImage("v1")
		r.importImage("unused")
		r.create("a", api.Settings{Image: "v1"})
		r.check(r.RemoveImage(r.ctx, "unused"))
		r.check(r.RemoveImage(r.ctx, "v1"))
		want(r, "the images in use", len(r.images.digests), 1)
		op := r.done(r.Remove(r.ctx, "a", ""))
		after := func(d time.Duration) {
			r.stop()
			time.Sleep(d)
			r.check(r.start())
			synctest.Wait()
		}

		after(6 * 24 * time.Hour)
		want(r, "the images in use", len(r.images.digests), 0)
		r.done(op, nil)
		after(23 * 24 * time.Hour)
		want(r, "an old operation", codeOf(r.Operation(r.ctx, op.ID, 0)), api.CodeNotFound)
		want(r, "the number of events", len(r.events("a")), 3)
		after(2 * 24 * time.Hour)
		want(r, "an old record", codeOf(r.Get(r.ctx, "a")), api.CodeNotFound)
		want(r, "the number of events", len(r.events("")), 0)
	})
}
