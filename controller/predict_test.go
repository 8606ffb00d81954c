package controller_test

import (
	"cmp"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/rouse-vm/rouse/api"
)

// ideal is a sandbox or a snapshot as the manual describes it.
type ideal struct {
	status api.Status
	// note is on its disk. requests is in its memory, if it has that.
	note      string
	hasMemory bool
	requests  int
	// owner is the sandbox of a snapshot.
	owner string
}

func (i ideal) withoutMemory() ideal { i.hasMemory, i.requests = false, 0; return i }

// oracle makes one call at a time, and says beforehand what will come of it.
type oracle struct {
	user
	// Both are by ID.
	sandboxes, snapshots map[string]ideal
	// order has the IDs of both, oldest first.
	order []string
}

func (o *oracle) full() bool {
	running := 0
	for _, sandbox := range o.sandboxes {
		if sandbox.status == api.StatusRunning {
			running++
		}
	}
	return running == room
}

// outcome waits for an operation, which must be refused or fail with this code, or else succeed.
func (o *oracle) outcome(code api.Code, op api.Operation, err error) (api.Operation, bool) {
	o.t.Helper()
	if err == nil {
		if op = o.ended(op, nil); op.Error != nil {
			err = op.Error
		}
	}
	want(o.rig, fmt.Sprintf("the outcome (%v)", err), api.CodeOf(err), code)
	return op, err == nil
}

func codeIf(refused bool, code api.Code) api.Code {
	if refused {
		return code
	}
	return ""
}

func (o *oracle) runs(id string, state ideal) {
	if !slices.Contains(o.order, id) {
		o.order = append(o.order, id)
	}
	state.status, state.hasMemory = api.StatusRunning, true
	o.sandboxes[id] = state
}

func (o *oracle) add() {
	full := codeIf(o.full(), api.CodeWorkspaceFull)
	if len(o.snapshots) == 0 || o.flip() {
		op, err := o.Create(o.ctx, request("", api.Settings{}), "")
		if op, ok := o.outcome(full, op, err); ok {
			o.runs(op.SandboxID, ideal{})
		}
		return
	}
	id, withMemory := o.oneOf(o.snapshots), o.flip()
	op, err := o.Restore(o.ctx, id, api.RestoreRequest{WithMemory: withMemory}, "")
	if op, ok := o.outcome(full, op, err); ok && withMemory {
		o.runs(op.SandboxID, o.snapshots[id])
	} else if ok {
		o.runs(op.SandboxID, o.snapshots[id].withoutMemory())
	}
}

func (o *oracle) change(id string) {
	state, flip := o.sandboxes[id], o.flip()
	isRunning, notFailed := state.status == api.StatusRunning, codeIf(state.status == api.StatusFailed, api.CodeWrongStatus)
	switch o.random.IntN(8) {
	case 0, 1:
		op, err := o.Park(o.ctx, id, api.ParkRequest{NoMemory: flip}, "")
		if _, ok := o.outcome(notFailed, op, err); ok && isRunning {
			if state.status = api.StatusParked; flip {
				state = state.withoutMemory()
			}
			o.sandboxes[id] = state
		}
	case 2, 3:
		code := codeIf(!isRunning && o.full(), api.CodeWorkspaceFull)
		op, err := o.Wake(o.ctx, id, api.WakeRequest{}, "")
		if _, ok := o.outcome(code, op, err); ok {
			o.wantAnswer(id, "")
			want(o.rig, "the note", o.read(id, "/note"), state.note)
			state.note, state.requests = fmt.Sprint(o.random.Uint32()), state.requests+1
			o.write(id, "/note", state.note)
			o.runs(id, state)
		}
	case 4:
		code := cmp.Or(notFailed, codeIf(o.full(), api.CodeWorkspaceFull))
		op, err := o.Fork(o.ctx, id, api.ForkRequest{}, "")
		if op, ok := o.outcome(code, op, err); ok {
			o.runs(op.Children[0].SandboxID, state)
		}
	case 5:
		if state.owner = id; !flip {
			state = state.withoutMemory()
		}
		taken := o.snapshot(id, fmt.Sprint(o.random.Uint64()), flip)
		want(o.rig, "the snapshot has memory", taken.HasMemory, state.hasMemory)
		o.snapshots[taken.ID], o.order = state, append(o.order, taken.ID)
	case 6:
		if isRunning {
			o.kill(id)
			state.status = api.StatusFailed
			o.sandboxes[id] = state.withoutMemory()
		}
	default:
		before := len(o.snapshots)
		maps.DeleteFunc(o.snapshots, func(_ string, snapshot ideal) bool { return snapshot.owner == id })
		delete(o.sandboxes, id)
		want(o.rig, "the number of snapshots removed", o.done(o.Remove(o.ctx, id, "")).SnapshotsRemoved, before-len(o.snapshots))
	}
}

func TestEachCallDoesWhatAModelPredicts(t *testing.T) {
	forSeeds(t, func(r *rig, random *rand.Rand) {
		o := &oracle{user: user{r, random}, sandboxes: map[string]ideal{}, snapshots: map[string]ideal{}}
		for range 80 {
			switch action := random.IntN(20); {
			case action == 0:
				r.crash(true)
			case action < 5 || len(o.sandboxes) == 0:
				o.add()
			default:
				o.change(o.oneOf(o.sandboxes))
			}
			synctest.Wait()
			live := r.list(api.SandboxFilter{})
			want(r, "the number of sandboxes", len(live), len(o.sandboxes))
			for _, sandbox := range live {
				state := o.sandboxes[sandbox.ID]
				want(r, "the status", sandbox.Status, state.status)
				want(r, "it has memory", sandbox.HasMemory || sandbox.Status == api.StatusRunning, state.hasMemory)
				if state.hasMemory {
					want(r, "the number of requests that it remembers", r.memory(sandbox.ID).requests, state.requests)
				}
			}
		}
	})
}

// oneOf chooses by age, since IDs differ from run to run.
func (o *oracle) oneOf(all map[string]ideal) string {
	ids := slices.DeleteFunc(slices.Clone(o.order), func(id string) bool { _, ok := all[id]; return !ok })
	return ids[o.random.IntN(len(ids))]
}
