package e2e

import (
	"encoding/json"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/internal/testbed"
)

func startProcess(s *testbed.T, sb, script string, flags ...string) string {
	return strings.TrimSpace(s.Run(append(append([]string{"process", "start", sb}, flags...), "--", "sh", "-c", script)...))
}

func listProcesses(s *testbed.T, sb string) map[string]api.Process {
	var processes []api.Process
	s.Check(json.Unmarshal([]byte(s.Run("process", "list", sb, "--json")), &processes))
	byID := map[string]api.Process{}
	for _, process := range processes {
		byID[process.ID] = process
	}
	return byID
}

func wantExit(t *testing.T, s *testbed.T, code int, text string, args ...string) {
	t.Helper()
	if result := s.CLI(t.Context(), args...); result.Code != code || !strings.Contains(result.Stdout+result.Stderr, text) {
		t.Errorf("rouse %q: got %+v, want %d and %q", args, result, code, text)
	}
}

func TestProcesses(t *testing.T) {
	shared := testbed.Shared(t)
	sb := shared.Create(busyBox("sh", "-c", "echo booted; exec sleep 100000")).ID

	t.Run("logs and exit codes survive parks, and reading them never wakes", func(t *testing.T) {
		s := shared.For(t)
		ended := startProcess(s, sb, "echo out; echo err >&2; exit 3")
		wantExit(t, s, 3, "", "process", "wait", sb, ended)
		running := startProcess(s, sb, "echo before; touch /said; until [ -e /go ]; do sleep 0.1; done; echo after; exit 4")
		runScript(s, sb, "until [ -e /said ]; do sleep 0.1; done")
		s.Park(sb)

		wantText(t, s.Run("logs", sb), "booted\n")
		wantText(t, s.Run("process", "logs", sb, running), "before\n")
		wantText(t, s.Run("process", "logs", sb, ended, "--tail", "1", "--follow"), "err\n")
		wantExit(t, s, 3, "", "process", "wait", sb, ended)
		wantExit(t, s, 3, "out\nerr\n", "process", "attach", sb, ended)
		wantExit(t, s, 0, "has ended", "process", "kill", sb, ended)
		wantExit(t, s, 0, "exec sleep 100000'", "process", "list", sb)
		wantExit(t, s, 1, "notFound", "process", "kill", sb, "no-such-process")
		wantExit(t, s, 1, "not a signal", "process", "kill", sb, running, "--signal", "NONE")
		follower := startCLI(t, s, "process", "logs", sb, running, "--follow")
		follower.expect("before\n")
		if all := listProcesses(s, sb); all[running].Status != api.ProcessRunning || all[ended].Status != api.ProcessExited {
			t.Errorf("got %+v", all)
		}
		wantText(t, string(s.Sandbox(sb).Status), "PARKED")

		runScript(s, sb, "touch /go")
		wantExit(t, s, 4, "", "process", "wait", sb, running)
		wantText(t, follower.finish(0), "before\nafter\n")
	})

	t.Run("a kill wakes, and a timeout ends it too", func(t *testing.T) {
		s := shared.For(t)
		id := startProcess(s, sb, "exec sleep 1000")
		s.Park(sb)
		s.Run("process", "kill", sb, id, "-s", "kill")
		wantExit(t, s, 137, `"signal": "SIGKILL"`, "process", "wait", sb, id, "--json")
		wantExit(t, s, 124, "timeout", "process", "wait", sb, startProcess(s, sb, "exec sleep 1000", "--timeout", "100ms"))
		wantExit(t, s, 1, "not found", "process", "start", sb, "--", "no-such-program")
	})

	t.Run("it outlives an attach that leaves or is cut by a park", func(t *testing.T) {
		s := shared.For(t)
		id := startProcess(s, sb, "cat; exit 5", "--stdin")
		attach := func(line string) *liveCLI {
			c := startCLI(t, s, "process", "attach", sb, id)
			c.say(line)
			c.expect(line)
			return c
		}
		first := attach("one\n")
		first.signal(syscall.SIGTERM)
		first.finish(0)
		second := attach("two\n")
		s.Park(sb)
		second.finish(125)
		third := attach("three\n")
		s.Check(third.input.Close())
		wantText(t, third.finish(5), "one\ntwo\nthree\n")
	})

	t.Run("a shell in the background keeps its state", func(t *testing.T) {
		s := shared.For(t)
		id := strings.TrimSpace(s.Run("process", "start", sb, "--tty"))
		first := startCLIOnTerminal(t, s, "process", "attach", sb, id)
		first.expect("# ")
		first.say("kept=6; stty size\r")
		first.expect("30 100")
		first.say("\x1d")
		first.finish(0)
		second := startCLIOnTerminal(t, s, "process", "attach", sb, id)
		second.expect("30 100")
		second.say("exit $kept\r")
		second.finish(6)
	})

	t.Run("a log keeps the last mebibyte", func(t *testing.T) {
		s := shared.For(t)
		id := startProcess(s, sb, "head -c 3000000 /dev/zero; echo end")
		s.Run("process", "wait", sb, id)
		if log := s.Run("process", "logs", sb, id); len(log) != int(api.MiB) || !strings.HasSuffix(log, "\x00end\n") {
			t.Errorf("got %d bytes", len(log))
		}
	})

	t.Run("a fork has the processes too", func(t *testing.T) {
		s := shared.For(t)
		id := startProcess(s, sb, "echo shared; read line; echo $line", "--stdin")
		startCLI(t, s, "process", "logs", sb, id, "--follow").expect("shared\n")
		child := s.Done(s.Client.Fork(t.Context(), sb, api.ForkRequest{}, "")).Children[0].SandboxID
		s.RemoveLater(child)
		for _, ref := range []string{child, sb} {
			wantText(t, pipeInto(t, s, strings.NewReader(ref+"\n"), "process", "attach", ref, id).Stdout, "shared\n"+ref+"\n")
			wantText(t, s.Run("process", "logs", ref, id), "shared\n"+ref+"\n")
		}
	})

	t.Run("a park without memory ends them, and the main log goes on", func(t *testing.T) {
		s := shared.For(t)
		id := startProcess(s, sb, "trap 'echo bye; exit 6' TERM; echo ready; while :; do sleep 0.1; done 2>/dev/null")
		startCLI(t, s, "process", "logs", sb, id, "--follow").expect("ready\n")
		follower := startCLI(t, s, "logs", sb, "--follow")
		s.ParkCold(sb)
		wantExit(t, s, 6, "ready\nbye\n", "process", "attach", sb, id)
		runScript(s, sb, "true")
		follower.expect("booted\nbooted\n")
		s.Run("rm", sb)
		follower.finish(0)
	})
}

func TestACrashedCommandIsRestartedUntilItSucceeds(t *testing.T) {
	s := testbed.Shared(t)
	sb := s.Create(busyBox("sh", "-c", "echo >> /runs; echo run; [ $(wc -l < /runs) = 3 ]")).ID
	s.Run("process", "wait", sb, "main")
	const crash = "run\n[rouse] the command exited with code 1; it starts again in "
	wantText(t, s.Run("logs", sb), crash+"250ms\n"+crash+"500ms\nrun\n")
	if main := listProcesses(s, sb)["main"]; main.Restarts != 2 || s.Sandbox(sb).Status != api.StatusRunning {
		t.Errorf("got %+v", main)
	}
}

func TestASandboxWhoseCommandKeepsCrashingParksAndWakes(t *testing.T) {
	s := testbed.Shared(t)
	sb := s.Create(busyBox("false")).ID
	for range 5 {
		s.Park(sb)
		wantText(t, s.Run("exec", sb, "--", "echo", "awake"), "awake\n")
	}
}

func TestWorkInsideHoldsOffTheIdlePark(t *testing.T) {
	s := testbed.Shared(t)
	sb := s.Create(busyBox()).ID
	const idle = time.Second
	staysAwakeUntil := func(end func()) {
		t.Helper()
		_, err := s.Client.Update(t.Context(), sb, api.UpdateRequest{IdleTTL: new(api.Duration(idle))})
		s.Check(err)
		time.Sleep(3 * idle)
		wantText(t, string(s.Sandbox(sb).Status), "RUNNING")
		end()
		// These reads are not activity, or it would never park.
		s.Eventually("it is parked", func() bool {
			s.Run("logs", sb)
			s.Run("process", "list", sb)
			return s.Sandbox(sb).Status == api.StatusParked
		})
		s.Run("set", sb, "--idle-ttl", "none")
	}

	startProcess(s, sb, "exec sleep 100000")
	silent := startCLI(t, s, "exec", sb, "--", "sh", "-c", "echo ready; cat")
	silent.expect("ready")
	staysAwakeUntil(func() { s.Check(silent.input.Close()) })
	silent.finish(0)

	id := startProcess(s, sb, "until [ -e /go ]; do sleep 0.1; done; sleep 2; echo done", "--keep-awake")
	staysAwakeUntil(func() { s.Run("file", "write", sb+":/go") })
	wantText(t, s.Run("process", "logs", sb, id), "done\n")
}
