package controller_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/controller"
)

// size is the memory of a rig's sandboxes, and room how many of them can run.
const (
	size = 128 * api.MiB
	room = 4
)

// rig is a controller on fakes, in a bubble of fake time.
type rig struct {
	*controller.Controller
	t         *testing.T
	ctx       context.Context
	config    controller.Config
	driver    *fakeDriver
	images    *fakeImages
	deadlines *fakeDeadlines
	metrics   *prometheus.Registry
}

// withRig also checks, at the end, all that must hold whatever was done.
func withRig(t *testing.T, test func(*rig)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		r := &rig{t: t, ctx: t.Context(), images: &fakeImages{digests: map[string]bool{}}}
		r.driver = &fakeDriver{t: t, states: map[controller.Key]*fakeState{}}
		r.config = controller.Config{
			Dir: t.TempDir(), Images: r.images, Capacity: api.Resources{CPUs: 16, Memory: room * size}, Cores: 2, HostBoot: "first",
			PortURL: func(ref string, port uint16) string { return fmt.Sprintf("http://%d-%s", port, ref) },
		}
		r.check(r.start())
		defer func() {
			r.stop()
			// The fakes' steps may still be sleeping.
			time.Sleep(time.Minute)
		}()
		test(r)
		r.audit()
	})
}

func (r *rig) start() (err error) {
	r.deadlines, r.metrics = &fakeDeadlines{at: map[string]time.Time{}}, prometheus.NewRegistry()
	r.config.Driver, r.config.Deadlines, r.config.Metrics = r.driver, r.deadlines, r.metrics
	r.Controller, err = controller.New(r.ctx, r.config)
	return err
}

func (r *rig) stop() {
	r.t.Helper()
	if r.Controller != nil {
		r.driver.failAt(nil)
		if err := r.Shutdown(r.ctx); err != nil {
			r.t.Errorf("shutdown: %v", err)
		}
		r.Controller = nil
	}
}

// crash starts a new controller on what a kill at this instant would leave.
func (r *rig) crash(vmsSurvive bool) {
	r.t.Helper()
	synctest.Wait()
	dir, driver := filepath.Join(r.t.TempDir(), "copy"), r.driver.survivor(vmsSurvive)
	r.check(os.CopyFS(dir, os.DirFS(r.config.Dir)))
	r.stop()
	r.config.Dir, r.driver = dir, driver
	r.check(r.start())
}

func (r *rig) check(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func want[T comparable](r *rig, what string, got, wanted T) {
	r.t.Helper()
	if got != wanted {
		r.t.Fatalf("%s is %v, want %v", what, got, wanted)
	}
}

func (r *rig) wantText(text, part string) {
	r.t.Helper()
	if !strings.Contains(text, part) {
		r.t.Fatalf("%q lacks %q", text, part)
	}
}

// wantSteps compares the steps since the last look, without the pulls of output.
func (r *rig) wantSteps(steps string) {
	r.t.Helper()
	taken := slices.DeleteFunc(r.driver.takeSteps(), func(step string) bool { return step == "Pull" })
	want(r, "the steps", strings.Join(taken, " "), steps)
}

// ended waits for an operation, whatever its outcome.
func (r *rig) ended(op api.Operation, err error) api.Operation {
	r.t.Helper()
	r.check(err)
	op, err = r.Operation(r.ctx, op.ID, time.Hour)
	r.check(err)
	if op.Status == api.OperationRunning {
		r.t.Fatalf("operation %+v did not end", op)
	}
	return op
}

func (r *rig) done(op api.Operation, err error) api.Operation {
	r.t.Helper()
	if op = r.ended(op, err); op.Error != nil {
		r.t.Fatalf("the %s failed: %v", op.Kind, op.Error)
	}
	return op
}

// codeOf is the code of a refusal.
func codeOf[T any](_ T, err error) api.Code { return api.CodeOf(err) }

func request(name string, settings api.Settings) api.CreateRequest {
	if settings.Memory == 0 {
		settings.Memory = size
	}
	return api.CreateRequest{Name: name, Settings: settings}
}

func (r *rig) create(name string, settings api.Settings) api.Sandbox {
	r.t.Helper()
	return r.get(r.done(r.Create(r.ctx, request(name, settings), "")).SandboxID)
}

func (r *rig) get(ref string) api.Sandbox {
	r.t.Helper()
	sandbox, err := r.Get(r.ctx, ref)
	r.check(err)
	return sandbox
}

func (r *rig) wantStatus(ref string, status api.Status) api.Sandbox {
	r.t.Helper()
	sandbox := r.get(ref)
	want(r, "the status of "+ref, sandbox.Status, status)
	return sandbox
}

func (r *rig) park(ref string) api.Operation {
	r.t.Helper()
	return r.done(r.Park(r.ctx, ref, api.ParkRequest{}, ""))
}

func (r *rig) parkCold(ref string) {
	r.t.Helper()
	r.done(r.Park(r.ctx, ref, api.ParkRequest{NoMemory: true}, ""))
}

func (r *rig) wake(ref string) api.Operation {
	r.t.Helper()
	return r.done(r.Wake(r.ctx, ref, api.WakeRequest{}, ""))
}

func (r *rig) snapshot(ref, name string, withMemory bool) api.Snapshot {
	r.t.Helper()
	snapshot, err := r.GetSnapshot(r.ctx, r.done(r.Snapshot(r.ctx, ref, api.SnapshotRequest{Name: name, WithMemory: withMemory}, "")).SnapshotID)
	r.check(err)
	return snapshot
}

func (r *rig) snapshots(ref string) []api.Snapshot {
	r.t.Helper()
	snapshots, err := r.Snapshots(r.ctx, ref)
	r.check(err)
	return snapshots
}

func (r *rig) importImage(name string) {
	r.t.Helper()
	_, err := r.ImportImage(r.ctx, name, strings.NewReader(name))
	r.check(err)
}

func (r *rig) putSecret(name, value string, redeliver bool) api.SecretChange {
	r.t.Helper()
	change, err := r.PutSecret(r.ctx, name, api.SecretRequest{Value: value, Redeliver: redeliver})
	r.check(err)
	return change
}

// send makes one request as the router does, and returns the wake that it waited for.
func (r *rig) send(ref string) (api.Depth, error) {
	lease, err := r.Admit(r.ctx, ref, true)
	if err != nil {
		return "", err
	}
	defer lease.Release()
	conn, err := lease.Guest().Dial(r.ctx, 80, 0)
	if err == nil {
		_ = conn.Close()
	}
	depth, _ := lease.Woke()
	return depth, err
}

func (r *rig) wantAnswer(ref string, wake api.Depth) {
	r.t.Helper()
	depth, err := r.send(ref)
	r.check(err)
	want(r, "the wake", depth, wake)
}

func (r *rig) admit(ref string) *controller.Lease {
	r.t.Helper()
	lease, err := r.Admit(r.ctx, ref, true)
	r.check(err)
	return lease
}

// inside calls do with the state of a sandbox that has memory, running or parked.
func (r *rig) inside(ref string, do func(*fakeState)) {
	r.t.Helper()
	id := r.get(ref).ID
	r.driver.mu.Lock()
	defer r.driver.mu.Unlock()
	for key, state := range r.driver.states {
		if state.memory != nil && state.memory.identity.Hostname == id && !strings.HasPrefix(string(key), "sn") {
			do(state)
			return
		}
	}
	r.t.Fatalf("%s has no memory", ref)
}

func (r *rig) memory(ref string) (memory fakeMemory) {
	r.t.Helper()
	r.inside(ref, func(state *fakeState) { memory = *state.memory })
	return memory
}

func (r *rig) write(ref, path, text string) {
	r.t.Helper()
	r.inside(ref, func(state *fakeState) { state.files[path] = text })
}

func (r *rig) read(ref, path string) (text string) {
	r.t.Helper()
	r.inside(ref, func(state *fakeState) { text = state.files[path] })
	return text
}

func (r *rig) kill(ref string) {
	r.t.Helper()
	r.inside(ref, func(state *fakeState) { state.instance.end(errInjected) })
}

func (r *rig) stored() (count int) {
	r.driver.locked(func() { count = len(r.driver.states) })
	return count
}

// events lists those of one sandbox or of all, of some kinds or of all.
func (r *rig) events(ref string, kinds ...api.EventKind) (all []api.Event) {
	r.t.Helper()
	for filter := (api.EventFilter{Sandbox: ref}); ; {
		page, err := r.Events(r.ctx, filter, 0)
		r.check(err)
		if len(page.Items) == 0 {
			return slices.DeleteFunc(all, func(e api.Event) bool { return len(kinds) > 0 && !slices.Contains(kinds, e.Kind) })
		}
		all, filter.Cursor = append(all, page.Items...), page.Next
	}
}

func (r *rig) list(filter api.SandboxFilter) (all []api.Sandbox) {
	r.t.Helper()
	for {
		page, err := r.List(r.ctx, filter)
		r.check(err)
		if all, filter.Cursor = append(all, page.Items...), page.Next; page.Next == "" {
			return all
		}
	}
}

// metric sums the series of a name that have a label of this value, or all if it is empty.
func (r *rig) metric(name, label string) (sum float64) {
	r.t.Helper()
	families, err := r.metrics.Gather()
	r.check(err)
	for _, family := range families {
		for _, m := range family.GetMetric() {
			if family.GetName() == name && (label == "" || m.GetLabel()[0].GetValue() == label) {
				sum += m.GetGauge().GetValue() + m.GetCounter().GetValue() + float64(m.GetHistogram().GetSampleCount())
			}
		}
	}
	return sum
}

func duration(d time.Duration) *api.Duration { return new(api.Duration(d)) }

func hook(program string) *api.Hook { return &api.Hook{Command: []string{program}} }

func (r *rig) update(ref string, request api.UpdateRequest) api.Sandbox {
	r.t.Helper()
	sandbox, err := r.Update(r.ctx, ref, request)
	r.check(err)
	return sandbox
}
