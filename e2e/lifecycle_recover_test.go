package e2e

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/gvisor"
	"github.com/rouse-vm/rouse/gvisor/keeper"
	"github.com/rouse-vm/rouse/internal/testbed"
)

// With no warm cache, each wake reads the memory image and each VMM is a running sandbox's.
func TestSandboxesRecoverFromDamageAndCrashes(t *testing.T) {
	l := ownLife(t, "--warm-cache", "0", "--spares", "2")
	box := l.app(api.Settings{})
	id := box.ID
	l.sh(id, "echo safe > /root/note; sync")
	bootsCold := func(l lifeRig) {
		l.t.Helper()
		l.answers(id, "/count", "1", api.DepthCold)
		l.want("the note", l.sh(id, "cat /root/note"), "safe")
	}

	state, pages := "memory.delta", "memory.base"
	if testbed.Runtime() == gvisor.Name {
		state, pages = keeper.StateFile, keeper.PagesFile
	}
	for name, damage := range map[string]func(dir string) error{
		"a truncated delta": func(dir string) error { return os.Truncate(filepath.Join(dir, state), 4096) },
		// The template shares that file, and so is damaged too.
		"a truncated base": func(dir string) error { return os.Truncate(filepath.Join(dir, pages), 1<<20) },
		"a missing base":   func(dir string) error { return os.Remove(filepath.Join(dir, pages)) },
	} {
		l.step(name, func(l lifeRig) {
			l.Park(id)
			l.Check(damage(l.stateDir(id)))
			bootsCold(l)
			l.sees(`^Reason: +it booted cold: \w`, "get "+id)
			l.Park(id)
			l.answers(id, "/count", "2", api.DepthMemory)
			l.want("the reason after a good wake", l.Sandbox(id).Reason, "")
		})
	}

	l.step("a killed VMM", func(l lifeRig) {
		l.killVMM(id)
		l.sees(`^Reason: +its VM stopped`, "get "+l.AwaitStatus(id, api.StatusFailed).ID)
		l.wantReserved(0)
		l.fails(api.CodeWrongStatus, "FAILED", "park "+id)
		bootsCold(l)
	})

	l.step("a kernel panic", func(l lifeRig) {
		onMicroVM(l.t, "way to make its kernel panic")
		wantExit(l.t, l.T, 125, "", "exec", id, "--", "sh", "-c", "echo c > /proc/sysrq-trigger")
		l.sees(`^Reason: .*panic`, "get "+l.AwaitStatus(id, api.StatusFailed).ID)
		bootsCold(l)
	})

	l.step("copies that cannot be written", func(l lifeRig) {
		snapshot := l.snapshot(id, "source", true)
		// No file of the server's can now be as long as a disk.
		var usual unix.Rlimit
		l.Check(unix.Prlimit(l.PID(), unix.RLIMIT_FSIZE, nil, &usual))
		l.Check(unix.Prlimit(l.PID(), unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: 1 << 30, Max: usual.Max}, nil))
		for _, line := range []string{
			"fork --count 2 " + id, "snapshot create " + id + " lost", "snapshot create " + id + " lost --with-memory", "snapshot restore " + snapshot.ID,
		} {
			wantExit(l.t, l.T, 1, "file too large", strings.Fields(line)...)
		}
		l.Check(unix.Prlimit(l.PID(), unix.RLIMIT_FSIZE, &usual, nil))
		l.wantOnly(id)
		l.answers(id, "/count", "2", "")
		l.sees("(^Removed.*){3}", "rm --failed")
		l.ParkCold(id)
		bootsCold(l)
	})

	l.step("a VMM that is killed while the server is down", func(l lifeRig) {
		survivor := l.fork(id, 1)[0]
		l.Kill()
		l.killVMM(id)
		l.Check(l.Restart(t.Context()))
		l.sees(`^Status: +FAILED\nReason: +its VM was gone`, "get "+id)
		l.wantReserved(box.Memory)
		l.answers(survivor.ID, "/count", "2", "")
		l.killVMM(survivor.ID)
		l.AwaitStatus(survivor.ID, api.StatusFailed)
		l.sees("booted cold", "wake "+id)
		l.sees("^Removed "+survivor.ID, "rm --failed")
		l.wantNoFiles(survivor.ID)
	})

	l.step("a stop", func(l lifeRig) {
		l.answers(id, "/count", "1")
		snapshot := l.snapshot(id, "kept", true)
		expiring := l.fork(id, 1)[0]
		due := l.update(expiring.ID, api.UpdateRequest{TTL: new(api.Duration(time.Since(expiring.CreatedAt).Round(time.Second) + 3*time.Second))}).ExpiresAt
		l.Check(l.Stop())
		time.Sleep(time.Until(due))
		l.Check(l.Restart(t.Context()))
		l.AwaitStatus(expiring.ID, api.StatusTerminated)
		l.wantReserved(0)
		l.wantHostClock(id)
		l.answers(id, "/count", "2")
		restored := l.restore(snapshot, api.RestoreRequest{WithMemory: true})
		l.answers(restored.ID, "/count", "2")
		l.remove(restored.ID)
	})

	ctx := t.Context()
	for _, c := range []struct {
		name  string
		start func() (api.Operation, error)
	}{
		{"create", func() (api.Operation, error) { return l.Client.Create(ctx, testbed.App(), "") }},
		{"park", func() (api.Operation, error) { return l.Client.Park(ctx, id, api.ParkRequest{}, "") }},
		{"wake", func() (api.Operation, error) { l.Park(id); return l.Client.Wake(ctx, id, api.WakeRequest{}, "") }},
		{"fork", func() (api.Operation, error) { return l.Client.Fork(ctx, id, api.ForkRequest{Count: 2}, "") }},
		{"upgrade", func() (api.Operation, error) {
			return l.Client.Upgrade(ctx, id, api.UpgradeRequest{Image: testbed.AppImage, Keep: []string{"/root"}}, "")
		}},
		{"remove", func() (api.Operation, error) { return l.Client.Remove(ctx, l.fork(id, 1)[0].ID, "") }},
	} {
		op, err := c.start()
		l.Check(err)
		l.step("a crash during "+c.name, func(l lifeRig) {
			l.Kill()
			l.Check(l.Restart(ctx))
			if op, err = l.Client.Operation(ctx, op.ID, 0); err != nil || op.Status == api.OperationRunning {
				l.t.Errorf("the operation is %+v, %v", op, err)
			}
			l.want("the note", l.sh(id, "cat /root/note"), "safe")
			for other := range strings.FieldsSeq(l.Run("list", "-q")) {
				if other != id {
					l.remove(other)
				}
			}
			l.wantOnly(id)
		})
	}
}

// wantOnly checks that a server with no warm cache has no VMM, reservation or
// stored state but those of these running sandboxes.
func (l lifeRig) wantOnly(ids ...string) {
	l.t.Helper()
	var reserved api.Size
	stored := len(ids)
	for _, id := range ids {
		reserved, stored = reserved+l.Sandbox(id).Memory, stored+len(l.snapshots(id))
	}
	l.wantReserved(reserved)
	states, err := os.ReadDir(l.stateDir(""))
	if vmms := l.VMMs(); err != nil || len(vmms) != len(ids) || len(states) != stored {
		l.t.Errorf("beside %s there are the VMMs %v and the states %v, %v", ids, vmms, states, err)
	}
}

func TestAFullWorkspaceParksTheLongestIdleForARequest(t *testing.T) {
	l := ownLife(t, "--capacity-memory", "384MiB")
	idle := api.Settings{IdleTTL: new(api.Duration(time.Hour))}
	wanted := l.app(idle).ID
	l.answers(wanted, "/count", "1")
	l.Park(wanted)
	snapshot := l.snapshot(wanted, "spare", false)

	// One child more than fits.
	op := l.Done(l.Client.Fork(t.Context(), wanted, api.ForkRequest{Names: []string{"pinned", "older", "newer", "extra"}}, ""))
	if extra := op.Children[3]; extra.Error == nil || extra.Error.Code != api.CodeWorkspaceFull || slices.IndexFunc(op.Children, func(c api.Child) bool { return c.Error != nil }) != 3 {
		t.Fatalf("the fork gave %+v", op)
	}
	l.update("pinned", api.UpdateRequest{IdleTTL: new(api.Duration(0))})
	for _, line := range []string{"wake " + wanted, "new --memory 64MiB", "snapshot restore " + snapshot.ID} {
		l.fails(api.CodeWorkspaceFull, "", line)
	}
	wantExit(t, l.T, 1, "child 1: workspaceFull", "fork", "pinned")
	if states, err := os.ReadDir(l.stateDir("")); err != nil || len(states) != 5 {
		t.Errorf("the refusals left %v, %v", states, err)
	}

	l.answers("older", "/count", "2")
	l.answers("newer", "/count", "2")
	time.Sleep(3500 * time.Millisecond) // until both count as idle
	l.answers(wanted, "/count", "2", api.DepthWarm, api.DepthMemory)
	l.want("what is parked", l.Run("list", "-q", "--status", "parked"), l.Sandbox("older").ID+"\n")
	l.sees("RUNNING -> PARKING.*to make room for "+wanted, "events older")

	for _, busy := range []string{wanted, "newer"} {
		startCLI(t, l.T, "exec", busy, "--", "sh", "-c", "echo begun; sleep 600").expect("begun")
	}
	l.refuses("older", api.CodeWorkspaceFull, "384MiB")
	l.remove("pinned")
	l.answers("older", "/count", "3")
	l.wantReserved(384 * api.MiB)
}
