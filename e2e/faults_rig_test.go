package e2e

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"syscall"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/internal/testbed"
	"github.com/rouse-vm/rouse/internal/testbed/steps"
)

// stage is a server on which operations meet faults. They work on its subject. Its
// bystander must not notice.
type stage struct {
	lifeRig
	*cast
}

type cast struct {
	subject, bystander string
	random             *rand.Rand
	// record is all that the subject has written and synced.
	record string
	// memory and bystanderMemory change when the app's process does.
	memory, bystanderMemory string
}

// faultSeed chooses the sample of the quick test, and which VMM of several is killed.
const faultSeed = 1

func newStage(l lifeRig) stage {
	s := stage{l, &cast{subject: l.app(api.Settings{}).ID, bystander: l.app(api.Settings{}).ID, random: rand.New(rand.NewPCG(faultSeed, 0))}}
	s.memory, s.bystanderMemory = s.Get(s.subject, "/instance").Body, s.Get(s.bystander, "/instance").Body
	s.checkRecord(s.subject)
	// A write of its own would have to wait on a full disk.
	s.sh(s.bystander, "sync")
	return s
}

func (s stage) step(name string, test func(stage)) {
	s.t.Helper()
	s.lifeRig.step(name, func(l lifeRig) { test(stage{l, s.cast}) })
}

// checkRecord looks for every synced write in the subject or a copy, and gives the subject one more.
func (s stage) checkRecord(id string) {
	s.t.Helper()
	line := fmt.Sprintln(s.random.Uint32())
	result, err := s.Client.Exec(s.t.Context(), id, api.ExecRequest{Program: api.Program{Command: []string{"sh", "-ec", `touch /root/record; cat /root/record; printf "$0" >> /root/record; sync`, line}}})
	if s.Check(err); result.ExitCode != 0 || result.Stdout != s.record {
		s.t.Fatalf("the record of %s is %+v, want %q", id, result, s.record)
	}
	if id == s.subject {
		s.record += line
	}
}

// call starts an operation. With the same key it may be repeated.
type call func(ctx context.Context, key string) (api.Operation, error)

// work is one kind of operation.
type work struct {
	name string
	// prepare starts from a running subject.
	prepare func(stage) call
	// reboots says that it ends the subject's processes, and cached that it needs the warm cache.
	reboots, cached bool
}

// fault is something that goes wrong.
type fault struct {
	name string
	// strike is called while roused is held before a step, and says whether it struck.
	strike func(stage, steps.Step) bool
	// mend, if not nil, does what the operator would have to, once the call has ended.
	mend func(stage)
	// fails says that an operation may fail of it, and fatal that it ends the subject's processes.
	fails, fatal bool
	// code, if not empty, is the one that it may fail with.
	code api.Code
}

// Redis and the egress daemon come into an operation only where roused speaks to them. So
// killing one before its first step and before each such message covers every other step too.
var (
	crashOfRoused = fault{name: "roused", fails: true, strike: func(s stage, step steps.Step) bool {
		return step.Target != "redis.sock" && syscall.Kill(s.PID(), syscall.SIGKILL) == nil
	}, mend: func(s stage) {
		s.Kill()
		s.Check(s.Restart(s.t.Context()))
	}}
	crashOfAVMM = fault{name: "a VMM", fails: true, fatal: true, strike: func(s stage, step steps.Step) bool {
		return step.Target != "redis.sock" && s.killOne(slices.DeleteFunc(s.VMMs(), func(pid int) bool {
			key := testbed.StateOf(pid)
			return key == "" || key == s.bystander
		}))
	}}
	crashOfEgress = fault{name: "rouse-egress", strike: func(s stage, step steps.Step) bool {
		return (step == firstCommit || step.Target == "egress.sock") && s.killOne(s.Egress())
	}}
	crashOfRedis = fault{name: "Redis", strike: func(s stage, step steps.Step) bool {
		// Its messages are batches on a timer, and so are all alike.
		return (step == firstCommit || step.Target == "redis.sock" && step.N == 1) && s.killOne(s.Redis())
	}}
	crashes = []fault{crashOfRoused, crashOfAVMM, crashOfEgress, crashOfRedis}

	firstCommit = steps.Step{Call: "commit", Target: "controller/rouse.db", N: 1}
)

func (s stage) killOne(pids []int) bool {
	if len(pids) > 0 {
		testbed.KillProcess(pids[s.random.IntN(len(pids))])
	}
	return len(pids) > 0
}

// atEveryStep repeats an operation, with the fault at the first step that has not had it
// yet, until it runs through without a new one. It returns the number of faults.
func (s stage) atEveryStep(w work, f fault) int {
	s.t.Helper()
	tried := map[steps.Step]bool{}
	isNew := func(step steps.Step) bool {
		defer func() { tried[step] = true }()
		return !tried[step]
	}
	for count := range 1000 {
		if _, struck := s.try(w, f, isNew); !struck {
			return count
		}
	}
	s.t.Fatal("the steps have no end")
	return 0
}

// try runs an operation with a fault at the first chosen step that can have it, checks the
// aftermath, and clears the stage. It returns the outcome, and whether there was such a step.
func (s stage) try(w work, f fault, chosen func(steps.Step) bool) (_ api.Operation, struck bool) {
	s.t.Helper()
	start, key := w.prepare(s), fmt.Sprint(s.random.Uint64())
	var at steps.Step
	stop, err := steps.Follow(s.PID(), s.Data, func(step steps.Step) bool {
		at, struck = step, chosen(step) && f.strike(s, step)
		return !struck
	})
	s.Check(err)
	op, err := s.Await(start(s.t.Context(), key))
	if stop(); struck {
		s.t.Logf("%s, with %s before %v: %q", w.name, f.name, at, api.CodeOf(err))
	}
	if err != nil && (!struck || !f.fails || f.code != "" && api.CodeOf(err) != f.code) {
		s.t.Fatalf("it failed: %v", err)
	}
	if struck && f.mend != nil {
		f.mend(s)
	}
	if problem, told := errors.AsType[*api.Error](err); told && problem.Code != api.CodeUnavailable {
		op.Status, op.Error = api.OperationFailed, problem
	} else if err != nil && op.Error == nil {
		// The caller was not told how it went, and asks again.
		op, err = start(s.t.Context(), key)
		s.Check(err)
		if op, _ = s.Await(op, nil); op.Status == api.OperationRunning {
			s.t.Fatalf("it has not ended: %+v", op)
		}
	}
	s.checkAftermath(op, struck && f.fatal, w.reboots)
	return op, struck
}

func (s stage) checkAftermath(op api.Operation, killed, rebooted bool) {
	s.t.Helper()
	ctx := s.t.Context()
	s.Check(s.Audit(ctx))
	s.answers(s.bystander, "/instance", s.bystanderMemory, "")

	if box := s.Sandbox(s.subject); box.Status == api.StatusFailed && !killed {
		s.t.Fatalf("the subject has failed: %s", box.Reason)
	}
	if op.SnapshotID != "" && op.Kind == api.OperationSnapshot {
		s.restore(api.Snapshot{ID: op.SnapshotID}, api.RestoreRequest{WithMemory: true})
	}
	for box, err := range s.Client.AllSandboxes(ctx, api.SandboxFilter{}) {
		if s.Check(err); box.ID == s.subject || box.ID == s.bystander {
			continue
		}
		if box.ID == op.SandboxID && op.Error == nil && (op.Kind == api.OperationRemove || box.Status == api.StatusFailed && !killed) {
			s.t.Fatalf("the %s has succeeded, and left %+v", op.Kind, box)
		}
		if box.ParentID != "" || op.Kind == api.OperationRestore {
			// A copy that has failed must be whole if it boots at all.
			if _, err := s.Await(s.Client.Wake(ctx, box.ID, api.WakeRequest{}, "")); err == nil || box.Status != api.StatusFailed {
				s.checkRecord(box.ID)
			}
		}
		s.remove(box.ID)
	}
	s.Done(s.Client.Wake(ctx, s.subject, api.WakeRequest{}, ""))
	s.checkRecord(s.subject)
	memory := s.Get(s.subject, "/instance").Body
	if memory != s.memory && !killed && !rebooted {
		s.t.Fatalf("the subject has lost its processes: %s", strings.TrimSpace(s.Run("events", s.subject)))
	}
	s.memory = memory
	for _, snapshot := range s.snapshots(s.subject) {
		s.Check(s.Client.RemoveSnapshot(ctx, snapshot.ID))
	}
	if s.t.Failed() {
		s.t.FailNow()
	}
}
