package controller_test

import (
	"strings"
	"testing"
	"time"

	"github.com/rouse-vm/rouse/api"
)

func TestARedeliveryBootsTheRunningAndLeavesTheParkedParked(t *testing.T) {
	withRig(t, func(r *rig) {
		r.putSecret("KEY", "old", false)
		for _, name := range []string{"running", "parked", "cold"} {
			r.create(name, api.Settings{Secrets: []string{"KEY"}})
		}
		r.park("parked")
		r.parkCold("cold")
		want(r, "what another secret makes stale", len(r.putSecret("OTHER", "new", true).Stale), 0)
		change := r.putSecret("KEY", "new", true)
		want(r, "the number of stale sandboxes", len(change.Stale), 2)
		r.wantAnswer("running", api.DepthCold)
		for _, op := range change.Operations {
			r.done(op, nil)
		}
		want(r, "the memory image is there", r.wantStatus("parked", api.StatusParked).HasMemory, false)
		for _, name := range []string{"running", "parked", "cold"} {
			r.wake(name)
			want(r, "the secret of "+name, r.memory(name).secrets[0].Value, "new")
		}
	})
}

func TestStalenessOutlivesACrash(t *testing.T) {
	withRig(t, func(r *rig) {
		r.putSecret("KEY", "old", false)
		r.create("a", api.Settings{Secrets: []string{"KEY"}})
		r.putSecret("KEY", "new", false)
		r.crash(true)
		r.wantAnswer("a", "")
		r.park("a")
		want(r, "a request", codeOf(r.send("a")), api.CodeSecretsStale)
		want(r, "a fork", codeOf(r.Fork(r.ctx, "a", api.ForkRequest{}, "")), api.CodeHoldsSecrets)
		want(r, "the wake", r.done(r.Wake(r.ctx, "a", api.WakeRequest{RedeliverSecrets: true}, "")).Wake, api.DepthCold)
	})
}

func TestAHooksOutputNeverShowsASecretOldOrNew(t *testing.T) {
	withRig(t, func(r *rig) {
		r.putSecret("KEY", "sesame", false)
		r.create("a", api.Settings{Secrets: []string{"KEY"}, Hooks: api.Hooks{OnBoot: hook("fail"), BeforePark: hook("fail")}})
		r.putSecret("KEY", "other", false)
		r.park("a")
		failures := r.events("a", api.EventHookFailed)
		want(r, "the output", failures[0].Output, "oops [secret]")
		r.wantText(failures[1].Output, "[withheld")
	})
}

func TestARedeliveryReachesASandboxThatIsBusy(t *testing.T) {
	withRig(t, func(r *rig) {
		r.putSecret("KEY", "old", false)
		r.create("a", api.Settings{Secrets: []string{"KEY"}, IdleTTL: duration(time.Second), Hooks: api.Hooks{BeforePark: hook("slow")}})
		time.Sleep(2 * time.Second)
		r.wantStatus("a", api.StatusParking)
		change := r.putSecret("KEY", "new", true)
		want(r, "the number of redeliveries", len(change.Operations), 1)
		r.done(change.Operations[0], nil)
		r.wantAnswer("a", api.DepthCold)
		want(r, "the secret", r.memory("a").secrets[0].Value, "new")
	})
}

func TestAChangeListsASandboxThatIsBootingWithTheOldValue(t *testing.T) {
	withRig(t, func(r *rig) {
		r.putSecret("KEY", "old", false)
		op, err := r.Create(r.ctx, request("a", api.Settings{Secrets: []string{"KEY"}, Hooks: api.Hooks{OnBoot: hook("slow")}}), "")
		r.check(err)
		time.Sleep(time.Second)
		want(r, "the stale sandboxes", strings.Join(r.putSecret("KEY", "new", false).Stale, " "), op.SandboxID)
	})
}
