package process

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rouse-vm/rouse/guest/protocol"
)

func (r *rig) spawn(process protocol.Process) {
	r.t.Helper()
	_, err := r.Spawn(r.ctx, process)
	r.check(err)
}

func (r *rig) wait(id string, want protocol.Exit) protocol.State {
	r.t.Helper()
	state, err := r.Wait(r.ctx, id)
	if err != nil || state.Phase != protocol.PhaseExited || state.Exit != want {
		r.t.Fatalf("got %+v, %v, want %+v", state, err, want)
	}
	return state
}

func (r *rig) expectLog(text string) {
	r.t.Helper()
	r.eventually("the log has "+text, func() bool { return strings.Contains(string(r.news(protocol.MainID).Output), text) })
}

func TestAJobIsKeptUntilTheHostStopsAskingForIt(t *testing.T) {
	r := newRig(t)
	r.spawn(protocol.Process{ID: "a", Args: sh("echo 1; echo 2 >&2; echo 3; exit 4")})
	r.wait("a", protocol.Exit{Code: 4})
	if news := r.news("a"); string(news.Output) != "1\n2\n3\n" {
		t.Errorf("got %+v", news)
	}
	r.eventually("it is final", func() bool { return r.news("a").Final })
	r.news(protocol.MainID)
	_, err := r.Wait(r.ctx, "a")
	r.wantFault(err, protocol.FaultNotFound, `"a"`)
}

func TestAJobOutlivesThoseWhoAttach(t *testing.T) {
	r := newRig(t)
	r.spawn(protocol.Process{ID: "a", Args: []string{"cat"}, Stdin: true})
	first := r.collect(r.Attach(r.ctx, "a"))
	first.say("one\n")
	first.expect("one\n")
	first.Close()
	second := r.collect(r.Attach(r.ctx, "a"))
	second.say("two\n")
	r.check(second.CloseWrite())
	if got := second.finish(protocol.Exit{}); got != "one\ntwo\n" {
		t.Errorf("got %q", got)
	}
}

func TestAJobThatNobodyPullsDropsItsOldestOutput(t *testing.T) {
	r := newRig(t)
	const size = 4 * protocol.MaxBacklog
	r.spawn(protocol.Process{ID: "a", Args: []string{"head", "-c", strconv.Itoa(size), "/dev/zero"}})
	r.wait("a", protocol.Exit{})
	if news := r.news("a"); news.Offset != size-protocol.MaxBacklog || news.Length != protocol.MaxBacklog {
		t.Errorf("got %+v", news.Report)
	}
}

func TestOnlyRunningJobsCountAgainstTheLimit(t *testing.T) {
	r := newRig(t)
	sleeper := func(i int) protocol.Process {
		return protocol.Process{ID: strconv.Itoa(i), Args: []string{"sleep", "1000"}}
	}
	for i := range protocol.MaxBackground {
		r.spawn(sleeper(i))
	}
	_, err := r.Spawn(r.ctx, sleeper(-1))
	r.wantFault(err, protocol.FaultLimit, "32 background processes")
	for i := range maxJobs {
		r.check(r.Signal(r.ctx, strconv.Itoa(i), int(syscall.SIGKILL)))
		r.wait(strconv.Itoa(i), killed)
		r.spawn(sleeper(protocol.MaxBackground + i))
	}
}

func TestAQuietSandboxHasNoNews(t *testing.T) {
	r := newRig(t)
	r.spawn(protocol.Process{ID: "a", Args: []string{"sleep", "1000"}})
	r.check(r.AwaitNews(r.ctx))
	r.news("a")
	soon, cancel := context.WithTimeout(r.ctx, 2*gatherTime)
	defer cancel()
	if err := r.AwaitNews(soon); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v", err)
	}
	r.check(r.Signal(r.ctx, "a", int(syscall.SIGTERM)))
	r.check(r.AwaitNews(r.ctx))
}

func TestTheMainCommandRestartsUntilItSucceeds(t *testing.T) {
	r := newRig(t)
	script := `echo >> runs; printf run; case $(wc -l < runs) in 1) exit 3;; 2) kill -9 $$;; esac`
	r.check(r.Start(r.ctx, protocol.Command{Args: sh(script), WorkDir: r.dir}))
	state := r.wait(protocol.MainID, protocol.Exit{})
	want := "run\n[rouse] the command exited with code 3; it starts again in 250ms\n" +
		"run\n[rouse] the command was ended by SIGKILL; it starts again in 500ms\nrun"
	if got := string(r.news(protocol.MainID).Output); got != want || state.Restarts != 2 {
		t.Errorf("after %d restarts: %q", state.Restarts, got)
	}
}

func TestACrashTakesTheCommandsWorkersWithIt(t *testing.T) {
	r := newRig(t)
	r.check(r.Start(r.ctx, protocol.Command{Args: sh("sleep 1000 & echo $!; exit 1")}))
	r.expectLog("starts again")
	worker, _, _ := strings.Cut(string(r.news(protocol.MainID).Output), "\n")
	r.eventually("the worker has ended", func() bool { return ended(worker) })
}

func TestAWrongMainCommandIsRefused(t *testing.T) {
	r := newRig(t)
	r.wantFault(r.Start(r.ctx, protocol.Command{Args: []string{"no-such-program"}}), protocol.FaultInvalid, "not found")
	r.wantFault(r.Start(r.ctx, protocol.Command{Args: []string{"true"}, StopSignal: "SIGNONE"}), protocol.FaultInvalid, "STOPSIGNAL")
	r.wantFault(r.Start(r.ctx, protocol.Command{Args: []string{"true"}, User: "no-such-user"}), protocol.FaultInvalid, "no-such-user")
	// An exec must not fall back to another user.
	_, err := r.Exec(r.ctx, protocol.Process{Args: []string{"true"}})
	r.wantFault(err, protocol.FaultInvalid, "no-such-user")
}

func TestAStopSendsTheImagesSignalAndNeverRestarts(t *testing.T) {
	r := newRig(t)
	command := protocol.Command{Args: sh("trap 'echo bye; exit 5' USR1; echo ready; while :; do sleep 0.01; done"), StopSignal: "SIGUSR1"}
	r.check(r.Start(r.ctx, command))
	r.expectLog("ready")
	r.spawn(protocol.Process{ID: "a", Args: []string{"sleep", "1000"}})
	r.check(r.StopAll(r.ctx, time.Minute))
	r.wait("a", terminated)
	r.wait(protocol.MainID, protocol.Exit{Code: 5})
	r.check(r.Start(r.ctx, command))
	r.expectLog("ready\nbye\nready\n")
}

func TestAStopKillsWhatOutlastsItsGrace(t *testing.T) {
	r := newRig(t)
	r.check(r.Start(r.ctx, protocol.Command{Args: sh("trap '' TERM; echo ready; sleep 1000")}))
	r.expectLog("ready")
	r.check(r.StopAll(r.ctx, 50*time.Millisecond))
	r.wait(protocol.MainID, killed)
}
