package controller_test

import (
	"slices"
	"strings"
	"testing/synctest"
	"time"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/controller"
)

// legal is the manual's state diagram, written apart from the controller's own table.
var legal = strings.Fields(`
	>CREATING CREATING>RUNNING CREATING>FAILED
	RUNNING>PARKING RUNNING>FORKING RUNNING>FAILED RUNNING>TERMINATED
	PARKING>PARKED PARKING>RUNNING PARKING>FAILED
	PARKED>WAKING PARKED>FORKING PARKED>FAILED PARKED>TERMINATED
	WAKING>RUNNING WAKING>PARKED WAKING>FAILED
	FORKING>RUNNING FORKING>PARKED FORKING>FAILED
	FAILED>WAKING FAILED>FAILED FAILED>TERMINATED`)

// audit waits for an instant with no work, and checks that the records, the events,
// the reservations and the driver all agree.
func (r *rig) audit() {
	r.t.Helper()
	if r.Controller == nil {
		return
	}
	for deadline := time.Now().Add(time.Hour); ; time.Sleep(7 * stepTime) {
		if synctest.Wait(); r.metric("rouse_operations_in_flight", "") == 0 {
			break
		} else if time.Now().After(deadline) {
			r.t.Fatal("an operation does not end")
		}
	}
	want(r, "the number of held requests", r.metric("rouse_held_requests", ""), 0)
	live := r.list(api.SandboxFilter{})
	r.auditEvents(append(r.list(api.SandboxFilter{Status: api.StatusTerminated}), live...))

	var reserved api.Resources
	running, disks, seen := 0, 0, map[string]bool{}
	for _, sandbox := range live {
		for _, own := range []string{sandbox.Address, sandbox.SSHHostKey, sandbox.Name} {
			want(r, own+" is shared", own != "" && seen[own], false)
			seen[own] = true
		}
		stats, err := r.Stats(r.ctx, sandbox.ID)
		r.check(err)
		if disks += len(r.snapshots(sandbox.ID)); stats.DiskUsed > 0 {
			disks++
		}
		switch sandbox.Status {
		case api.StatusRunning:
			running++
			reserved.CPUs, reserved.Memory = reserved.CPUs+sandbox.CPUs, reserved.Memory+sandbox.Memory
			if m := r.memory(sandbox.ID); m.frozen || !m.started || m.unmounted || m.identity.Address.String() != sandbox.Address || m.machine.ImageDigest != sandbox.ImageDigest {
				r.t.Fatalf("%+v runs as %+v", sandbox, m)
			}
		case api.StatusParked:
			want(r, "the disk of a parked sandbox is there", stats.DiskUsed > 0, true)
			if sandbox.HasMemory {
				r.memory(sandbox.ID)
			}
		default:
			want(r, "the status with no operation", sandbox.Status, api.StatusFailed)
			want(r, "the reason is given", sandbox.Reason != "", true)
		}
	}
	want(r, "what is reserved", r.Info(r.ctx).Reserved, reserved)
	want(r, "the number of stored states", r.stored(), disks)
	states, _ := r.driver.Recover(r.ctx)
	want(r, "the number of VMs", len(slices.DeleteFunc(states, func(s controller.Recovered) bool { return s.Instance == nil })), running)
}

func (r *rig) auditEvents(all []api.Sandbox) {
	r.t.Helper()
	status := map[string]api.Status{}
	for _, event := range r.events("", api.EventStatus) {
		last, known := status[event.SandboxID]
		if known && event.From != last || !slices.Contains(legal, string(event.From+">"+event.Status)) {
			r.t.Fatalf("an illegal transition after %s: %+v", last, event)
		}
		status[event.SandboxID] = event.Status
		if op, err := r.Operation(r.ctx, event.OperationID, 0); err == nil && op.Status == api.OperationRunning {
			r.t.Fatalf("operation %+v never ended", op)
		}
	}
	for _, sandbox := range all {
		if last, known := status[sandbox.ID]; known {
			want(r, "the status in the last event", last, sandbox.Status)
		}
	}
}
