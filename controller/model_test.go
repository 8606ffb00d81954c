package controller_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/rouse-vm/rouse/api"
)

var seeds = flag.Int("seeds", 10, "how many seeds the random lifecycle tests try")

// refusals are the codes that a well-formed call may get.
var refusals = []api.Code{
	api.CodeNotFound, api.CodeAlreadyExists, api.CodeOperationInFlight, api.CodeWrongStatus, api.CodeSecretsStale,
	api.CodeHoldsSecrets, api.CodeRemoved, api.CodeWorkspaceFull, api.CodeUnavailable, api.CodeBootFailed,
}

// user makes random calls about a few names, so that users collide.
type user struct {
	*rig
	random *rand.Rand
}

func (u user) name() string { return string(rune('a' + u.random.IntN(6))) }
func (u user) flip() bool   { return u.random.IntN(2) == 0 }

func (u user) settings() api.Settings {
	return []api.Settings{
		{},
		{IdleTTL: duration(time.Second)},
		{IdleTTL: duration(time.Hour), Hooks: api.Hooks{OnWake: hook("fail"), BeforePark: hook("ok")}},
		{TTL: duration(3 * time.Second)},
		{Secrets: []string{"KEY"}, Image: "v1"},
		{IdleTTL: duration(2 * time.Second), SnapshotSchedule: &api.Schedule{Every: api.Duration(time.Second), Keep: 2}},
	}[u.random.IntN(6)]
}

func (u user) someSnapshot() string {
	if all, _ := u.Snapshots(u.ctx, u.name()); len(all) > 0 {
		return all[u.random.IntN(len(all))].ID
	}
	return "none"
}

// act returns the operation that it started, if any.
func (u user) act() (op api.Operation, err error) {
	switch ref := u.name(); u.random.IntN(16) {
	case 0, 1:
		return u.Create(u.ctx, request(ref, u.settings()), "")
	case 2, 3:
		return u.Park(u.ctx, ref, api.ParkRequest{NoMemory: u.flip()}, "")
	case 4:
		return u.Wake(u.ctx, ref, api.WakeRequest{RedeliverSecrets: u.flip()}, "")
	case 5:
		return u.Fork(u.ctx, ref, api.ForkRequest{Count: 1 + u.random.IntN(2), Names: []string{u.name()}}, "")
	case 6:
		return u.Snapshot(u.ctx, ref, api.SnapshotRequest{Name: u.name(), WithMemory: u.flip()}, "")
	case 7:
		return u.Restore(u.ctx, u.someSnapshot(), api.RestoreRequest{Name: ref, WithMemory: u.flip()}, "")
	case 8:
		return u.Upgrade(u.ctx, ref, []api.UpgradeRequest{{Image: "v1"}, {Rollback: true}}[u.random.IntN(2)], "")
	case 9:
		if page, _ := u.List(u.ctx, api.SandboxFilter{}); len(page.Items) > 2 {
			return u.Remove(u.ctx, page.Items[u.random.IntN(len(page.Items))].ID, "")
		}
	case 10:
		err = u.RemoveSnapshot(u.ctx, u.someSnapshot())
	case 11:
		_, err = u.Update(u.ctx, ref, api.UpdateRequest{Name: new(u.name()), IdleTTL: u.settings().IdleTTL})
	case 12:
		_, err = u.PutSecret(u.ctx, "KEY", api.SecretRequest{Value: u.name(), Redeliver: u.flip()})
	default:
		if _, err = u.send(ref); api.CodeOf(err) == "" {
			err = nil // a guest can die under a request
		}
	}
	return op, err
}

// misbehave makes one step in thirty fail, and one in a hundred kill a VM.
func (r *rig) misbehave(random *rand.Rand) {
	d := r.driver
	d.locked(func() {
		d.fault = func(step string) error {
			if random.IntN(100) == 0 {
				for _, state := range d.states {
					if state.instance != nil {
						state.instance.end(errInjected)
						break
					}
				}
			}
			// Files that cannot be deleted stay until a restart, by design.
			if step != "Remove" && random.IntN(30) == 0 {
				return errInjected
			}
			return nil
		}
	})
}

func forSeeds(t *testing.T, test func(*rig, *rand.Rand)) {
	t.Helper()
	for seed := range uint64(*seeds) {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
			t.Parallel()
			withRig(t, func(r *rig) {
				r.importImage("v1")
				r.putSecret("KEY", "first", false)
				test(r, rand.New(rand.NewPCG(seed, 0)))
			})
		})
	}
}

func derive(random *rand.Rand) *rand.Rand { return rand.New(rand.NewPCG(random.Uint64(), 0)) }

func TestRandomConcurrentCallsKeepEveryInvariant(t *testing.T) {
	forSeeds(t, func(r *rig, random *rand.Rand) {
		r.misbehave(derive(random))
		started := make([][]api.Operation, 6)
		var users sync.WaitGroup
		for i := range started {
			u := user{r, derive(random)}
			users.Go(func() {
				for range 50 {
					time.Sleep(time.Duration(u.random.IntN(60)) * stepTime)
					if op, err := u.act(); op.ID != "" {
						started[i] = append(started[i], op)
					} else if err != nil && !slices.Contains(refusals, api.CodeOf(err)) {
						r.t.Errorf("an unexpected refusal: %v", err)
					}
					if info := r.Info(r.ctx); info.Reserved.Memory > info.Capacity.Memory {
						r.t.Errorf("%s of %s is reserved", info.Reserved.Memory, info.Capacity.Memory)
					}
				}
			})
		}
		users.Wait()
		succeeded := 0
		for _, op := range slices.Concat(started...) {
			if r.ended(op, nil).Error == nil {
				succeeded++
			}
		}
		want(r, "some operations succeeded", succeeded > 10, true)
		r.audit()
		r.removeAll()
	})
}

func TestAKillAtAnyPointIsRecoveredFrom(t *testing.T) {
	forSeeds(t, func(r *rig, random *rand.Rand) {
		u := user{r, random}
		for round := range 15 {
			var started []api.Operation
			for range 8 {
				time.Sleep(time.Duration(random.IntN(5)) * stepTime)
				if op, _ := u.act(); op.ID != "" {
					started = append(started, op)
				}
			}
			time.Sleep(time.Duration(random.IntN(8))*stepTime + stepTime/2)
			vmsSurvive := random.IntN(4) > 0
			if !vmsSurvive && u.flip() {
				r.config.HostBoot = fmt.Sprint(round)
			}
			r.crash(vmsSurvive)
			for _, op := range started {
				op, err := r.Operation(r.ctx, op.ID, 0)
				r.check(err)
				want(r, "an operation is still running", op.Status == api.OperationRunning, false)
			}
			r.audit()
		}
		r.removeAll()
	})
}

// removeAll checks that nothing is left once every sandbox is removed.
func (r *rig) removeAll() {
	r.t.Helper()
	r.driver.failAt(nil)
	for _, sandbox := range r.list(api.SandboxFilter{}) {
		if op, err := r.Remove(r.ctx, sandbox.ID, ""); api.CodeOf(err) != api.CodeRemoved {
			r.done(op, err)
		}
	}
	want(r, "the number of stored states", r.stored(), 0)
	journals, err := r.Journal().Keys()
	r.check(err)
	want(r, "the number of journals", len(journals), 0)
}
