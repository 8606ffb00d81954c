package journal

import (
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/guest"
	"github.com/rouse-vm/rouse/guest/agent/process"
	"github.com/rouse-vm/rouse/guest/guesttest"
	"github.com/rouse-vm/rouse/guest/protocol"
)

const key = "sb1"

// rig is a Store, and an agent that runs programs of this machine.
type rig struct {
	*Store
	t     *testing.T
	ctx   context.Context
	guest *guest.Client
}

func newRig(t *testing.T) *rig {
	t.Helper()
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	t.Cleanup(cancel)
	r := &rig{t: t, ctx: ctx}
	r.open(t.TempDir())
	r.boot()
	return r
}

func (r *rig) open(dir string) {
	store, err := Open(dir)
	r.check(err)
	r.Store = store
	r.t.Cleanup(store.Close)
}

// boot replaces the guest with one that remembers nothing.
func (r *rig) boot() {
	manager, server := process.New(process.Config{}), new(protocol.Server)
	manager.Register(server)
	r.t.Cleanup(func() { r.check(manager.Close()) })
	r.guest = guesttest.Connect(r.t, server)
}

func (r *rig) check(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) spawn(script string, keepAwake bool) string {
	r.t.Helper()
	started, err := r.Spawn(r.ctx, key, r.guest, protocol.Process{Args: []string{"sh", "-c", script}}, keepAwake)
	r.check(err)
	return started.ID
}

// finish waits for a process, and records its end.
func (r *rig) finish(id string) {
	r.t.Helper()
	_, err := r.guest.Wait(r.ctx, id)
	r.check(err)
	r.check(r.Flush(r.ctx, key, r.guest))
}

func (r *rig) runMain(script string) {
	r.t.Helper()
	r.check(r.guest.Start(r.ctx, protocol.Command{Args: []string{"sh", "-c", script}}))
	r.finish(api.MainProcess)
}

func (r *rig) wantLog(key, id string, options api.LogOptions, want string) {
	r.t.Helper()
	var log strings.Builder
	r.check(r.CopyLog(r.ctx, &log, key, id, options))
	if log.String() != want {
		r.t.Errorf("got %d bytes %.200q, want %d bytes %.200q", log.Len(), &log, len(want), want)
	}
}

func (r *rig) wantStates(key string, want ...string) {
	r.t.Helper()
	processes, err := r.Processes(key)
	r.check(err)
	var got []string
	for _, p := range processes {
		got = append(got, string(p.Status))
		if p.ExitCode != nil {
			got[len(got)-1] += fmt.Sprint(" ", *p.ExitCode)
		}
	}
	if !slices.Equal(got, want) {
		r.t.Errorf("got %q, want %q", got, want)
	}
}

func TestOutputAndExitCodesSurviveARestart(t *testing.T) {
	r := newRig(t)
	id := r.spawn("echo one; echo two >&2; exit 3", false)
	r.finish(id)
	r.runMain("echo main")
	r.open(r.dir)
	r.check(r.Flush(r.ctx, key, r.guest))
	r.wantStates(key, "EXITED 0", "EXITED 3")
	r.wantLog(key, id, api.LogOptions{Follow: true}, "one\ntwo\n")
	r.wantLog(key, id, api.LogOptions{Tail: 1}, "two\n")
	r.wantLog(key, api.MainProcess, api.LogOptions{}, "main\n")
}

func TestAColdBootLosesProcessesAndContinuesTheMainLog(t *testing.T) {
	for name, told := range map[string]bool{"told by the controller": true, "found out by a pull": false} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.runMain("echo first boot")
			r.spawn("sleep 1000", true)
			if told {
				r.check(r.Ended(key))
				r.wantStates(key, "EXITED 0", "LOST")
			}
			r.boot()
			r.runMain("echo second")
			r.wantStates(key, "EXITED 0", "LOST")
			r.wantLog(key, api.MainProcess, api.LogOptions{}, "first boot\nsecond\n")
			if r.KeepsAwake(r.ctx, key, r.guest) {
				t.Error("a lost process keeps the sandbox awake")
			}
		})
	}
}

func TestAFollowedGuestLosesNoOutput(t *testing.T) {
	r := newRig(t)
	r.Follow(key, r.guest)
	var want strings.Builder
	for i := range 120_000 {
		fmt.Fprintln(&want, i+1)
	}
	r.wantLog(key, r.spawn("seq 120000", false), api.LogOptions{Follow: true}, want.String())
}

func TestOnlyARunningProcessKeepsItsSandboxAwake(t *testing.T) {
	r := newRig(t)
	r.spawn("sleep 1000", false)
	id := r.spawn("sleep 1000", true)
	if !r.KeepsAwake(r.ctx, key, r.guest) {
		t.Error("it does not while it runs")
	}
	r.check(r.guest.Signal(r.ctx, id, int(syscall.SIGKILL)))
	_, err := r.guest.Wait(r.ctx, id)
	r.check(err)
	if r.KeepsAwake(r.ctx, key, r.guest) {
		t.Error("it does after it has ended")
	}
}

func TestARefusedProcessLeavesNoRecord(t *testing.T) {
	r := newRig(t)
	if _, err := r.Spawn(r.ctx, key, r.guest, protocol.Process{Args: []string{"no-such-program"}}, true); err == nil {
		t.Error("it started")
	}
	r.wantStates(key)
}

func TestTheOldestEndedProcessMakesRoom(t *testing.T) {
	r := newRig(t)
	running, oldest := r.spawn("sleep 1000", false), r.spawn("echo old", false)
	for range maxRecords - 1 {
		r.finish(r.spawn("true", false))
	}
	processes, err := r.Processes(key)
	r.check(err)
	if _, err := r.Process(key, oldest); api.CodeOf(err) != api.CodeNotFound || len(processes) != maxRecords || processes[0].ID != running {
		t.Errorf("the oldest gives %v, among %d", err, len(processes))
	}
	if _, err := os.Stat(logPath(r.dir+"/"+key, oldest)); err == nil {
		t.Error("its log is left")
	}
}

func TestACopyGoesItsOwnWay(t *testing.T) {
	r := newRig(t)
	r.runMain("echo before")
	r.spawn("sleep 1000", false)
	r.check(r.Copy(key, "child"))
	r.runMain("echo after")
	r.check(r.Ended(key))
	r.check(r.Remove(key))
	r.wantStates("child", "EXITED 0", "RUNNING")
	r.wantLog("child", api.MainProcess, api.LogOptions{}, "before\n")
	if keys, err := r.Keys(); err != nil || !slices.Equal(keys, []string{"child"}) {
		t.Errorf("the keys are %q, %v", keys, err)
	}
}

func TestARemovalEndsThoseWhoFollow(t *testing.T) {
	r := newRig(t)
	r.runMain("printf x")
	output, input := io.Pipe()
	go func() {
		input.CloseWithError(r.CopyLog(r.ctx, input, key, api.MainProcess, api.LogOptions{Follow: true}))
	}()
	_, err := output.Read(make([]byte, 1))
	r.check(err)
	r.check(r.Remove(key))
	if rest, err := io.ReadAll(output); err != nil || len(rest) > 0 {
		t.Errorf("got %q, %v", rest, err)
	}
}

func TestADamagedJournalStartsAgainAndANewerOneIsLeftAlone(t *testing.T) {
	r := newRig(t)
	r.runMain("echo kept")
	path := r.dir + "/" + key + "/" + stateFile
	r.check(os.WriteFile(path, []byte(`{"version":2}`), 0o600))
	if err := r.Flush(r.ctx, key, r.guest); err == nil || !strings.Contains(err.Error(), "newer Rouse") {
		t.Errorf("got %v", err)
	}
	r.check(os.WriteFile(path, []byte(`{"vers`), 0o600))
	r.check(r.Flush(r.ctx, key, r.guest))
	r.wantLog(key, api.MainProcess, api.LogOptions{}, "kept\n")
}

func TestAKeyCannotNameAnotherFolder(t *testing.T) {
	r := newRig(t)
	r.runMain("true")
	for _, bad := range []string{"", "..", "a/../" + key} {
		if r.Remove(bad) == nil || r.Copy(key, bad) == nil {
			t.Errorf("%q was accepted", bad)
		}
	}
	r.wantStates(key, "EXITED 0")
}
