package e2e

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"syscall"
	"testing"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/internal/testbed"
)

// busyBox asks for a small sandbox of the built-in image.
func busyBox(command ...string) api.CreateRequest {
	return api.CreateRequest{Settings: api.Settings{Memory: 128 * api.MiB, Command: command}}
}

func TestExec(t *testing.T) {
	shared := testbed.Shared(t)
	request := busyBox()
	request.Env = api.Env{"FROM": "sandbox", "OVER": "sandbox"}
	sb := shared.Create(request).ID

	t.Run("it returns while its input is held open", func(t *testing.T) {
		s := shared.For(t)
		wantText(t, startCLI(t, s, "exec", sb, "--", "echo", "hi").finish(0), "hi\n")
	})

	t.Run("large input is counted exactly", func(t *testing.T) {
		s := shared.For(t)
		wantText(t, pipeInto(t, s, seededBytes(64*api.MiB), "exec", sb, "--", "wc", "-c").Stdout, "67108864\n")
	})

	t.Run("binary data flows both ways at once", func(t *testing.T) {
		s := shared.For(t)
		sent := sha256.New()
		result := pipeInto(t, s, io.TeeReader(seededBytes(8*api.MiB), sent), "exec", sb, "--", "cat")
		wantText(t, fmt.Sprintf("%d %x", result.Code, sha256.Sum256([]byte(result.Stdout))), fmt.Sprintf("0 %x", sent.Sum(nil)))
	})

	t.Run("the exit status tells what happened", func(t *testing.T) {
		s := shared.For(t)
		for _, c := range []struct {
			args   []string
			code   int
			stderr string
		}{
			{[]string{sb, "--", "sh", "-c", "echo why >&2; exit 7"}, 7, "why\n"},
			{[]string{sb, "--", "sh", "-c", "kill -9 $$"}, 137, ""},
			{[]string{sb, "--", "no-such-program"}, 127, `"no-such-program": not found`},
			{[]string{sb, "--", "/etc/hosts"}, 126, "not an executable file"},
			{[]string{sb, "--timeout", "100ms", "--", "sleep", "1000"}, 124, "timeout"},
			{[]string{"no-such-sandbox", "--", "true"}, 125, "notFound"},
			{[]string{sb, "--user", "no-such-user", "--", "true"}, 125, `no user "no-such-user"`},
			{[]string{sb, "--workdir", "/no/such", "--", "true"}, 125, `no folder "/no/such"`},
			{[]string{sb, "--timeout", "soon", "--", "true"}, 125, "--timeout"},
			{[]string{sb, "--", "echo", "\xff"}, 125, "command[1]"},
			{[]string{sb}, 125, "give a command"},
			{[]string{"--", "ls", "-l"}, 125, "name the sandbox"},
		} {
			result := s.CLI(t.Context(), append([]string{"exec"}, c.args...)...)
			if result.Code != c.code || result.Stdout != "" || !strings.Contains(result.Stderr, c.stderr) {
				t.Errorf("%q: got %+v, want %d and %q", c.args, result, c.code, c.stderr)
			}
		}
	})

	t.Run("flags choose the variables, user and folder", func(t *testing.T) {
		s := shared.For(t)
		script := `echo $FROM "$OVER" $(id -u):$(id -g) $PWD > /dev/stdout`
		wantText(t, s.Run("exec", "-u", "12:34", sb, "-e", "OVER=a  $b=c", "-w", "/tmp", "--", "sh", "-c", script), "sandbox a  $b=c 12:34 /tmp\n")
		wantText(t, s.Run("exec", sb, "echo", "-t", "--json", "--", "", "$HOME"), "-t --json --  $HOME\n")
	})

	t.Run("a program finds what a container gives it", func(t *testing.T) {
		s := shared.For(t)
		wantText(t, runScript(s, sb, `test "$HOSTNAME" = "$(hostname)"; grep -q "$HOSTNAME" /etc/hosts; grep -q localhost /etc/hosts
			test -c /dev/null -a -c /dev/urandom -a -c /dev/ptmx -a -k /dev/shm -a -k /tmp -a -d /sys/kernel
			echo $HOME $(umask) $(ulimit -n); exec ls /proc/self/fd`),
			"/root 0022 65536\n0\n1\n2\n3\n")
	})

	t.Run("a program starts with no signal blocked or ignored", func(t *testing.T) {
		s := shared.For(t)
		wantText(t, s.Run("exec", sb, "--", "grep", "-cE", "^Sig(Blk|Ign):.0{16}", "/proc/self/status"), "2\n")
	})

	t.Run("signals reach the program", func(t *testing.T) {
		s := shared.For(t)
		c := startCLI(t, s, "exec", sb, "--", "sh", "-c", "trap 'echo usr1' USR1; trap 'exit 9' TERM; echo ready; while :; do sleep 0.1; done")
		c.expect("ready")
		c.signal(syscall.SIGUSR1)
		c.expect("usr1")
		c.signal(syscall.SIGTERM)
		c.finish(9)
	})

	t.Run("a signal gets past input that is not read", func(t *testing.T) {
		s := shared.For(t)
		c := startCLI(t, s, "exec", sb, "--", "sh", "-c", "echo ready; exec sleep 1000")
		c.expect("ready")
		c.say(strings.Repeat("x", 256<<10))
		go func() { _, _ = io.Copy(c.input, seededBytes(64*api.MiB)) }()
		c.signal(syscall.SIGTERM)
		c.finish(143)
	})

	t.Run("a program ends with its caller, and orphans are reaped", func(t *testing.T) {
		s := shared.For(t)
		c := startCLI(t, s, "exec", sb, "--", "sh", "-c", "trap '' TERM; (sleep 1000 & echo $!); exec sleep 1000")
		c.expect("\n")
		c.signal(syscall.SIGKILL)
		s.Eventually("the orphan is gone", func() bool {
			return runScript(s, sb, "test -e /proc/"+strings.TrimSpace(c.text())+" || echo gone") == "gone\n"
		})
	})

	t.Run("one request is enough for a short program", func(t *testing.T) {
		s := shared.For(t)
		program := api.Program{Command: []string{"sh", "-c", "cat; head -c 2000000 /dev/zero >&2; exit 3"}}
		result, err := s.Client.Exec(t.Context(), sb, api.ExecRequest{Program: program, Stdin: "/wA=", Encoding: api.EncodingBase64})
		if err != nil || result.Stdout != "/wA=" || result.ExitCode != 3 || !result.Truncated {
			t.Errorf("got %q, %+v, %v, %v", result.Stdout, result.Exit, result.Truncated, err)
		}
		result = api.ExecResult{}
		s.Check(json.Unmarshal([]byte(s.Run("exec", sb, "--json", "--", "echo", "hi")), &result))
		wantText(t, result.Stdout, "hi\n")
	})

	t.Run("a shell has a terminal that follows the window", func(t *testing.T) {
		s := shared.For(t)
		c := startCLIOnTerminal(t, s, "shell", sb)
		c.expect("# ")
		c.say("echo $TERM $(stty size) $(tty)\r")
		c.expect("xterm-256color 30 100 /dev/pts/")
		s.Check(pty.Setsize(c.screen, &pty.Winsize{Rows: 40, Cols: 120}))
		c.say(`until [ "$(stty size)" = "40 120" ]; do sleep 0.1; done; tr a-z A-Z` + "\rresized\r")
		c.expect("RESIZED")
		c.say("\x03")
		// gVisor echoes no ^C, so there the next prompt tells.
		c.expect(map[string]string{"microvm": "^C", "gvisor": "RESIZED\r\n\r\n/ # "}[testbed.Runtime()])
		c.say("exit $?\r")
		c.finish(130)
		if modes, err := unix.IoctlGetTermios(int(c.screen.Fd()), unix.TCGETS); err != nil || modes.Lflag&unix.ECHO == 0 {
			t.Errorf("the terminal was left raw: %v", err)
		}
	})

	t.Run("a shell ends with piped input", func(t *testing.T) {
		s := shared.For(t)
		if result := pipeInto(t, s, strings.NewReader("echo $((6*7))\n"), "shell", sb); result.Code != 0 || !strings.Contains(result.Stdout, "42") {
			t.Errorf("got %+v", result)
		}
	})
}

func TestAParkCutsABusyExecAndTheNextOneWorks(t *testing.T) { parkBusyExecs(t, 2) }

// Each park first waits some seconds for the exec to end.
func parkBusyExecs(t *testing.T, parks int) {
	t.Helper()
	s := testbed.Shared(t)
	sb := s.Create(busyBox()).ID
	for range parks {
		c := startCLI(t, s, "exec", sb, "--", "sh", "-c", "cat | od -v")
		go func() { _, _ = io.Copy(c.input, seededBytes(api.GiB)) }()
		s.Eventually("data flows", func() bool { return len(c.text()) > 100_000 || c.hasEnded() })
		s.Park(sb)
		if !strings.Contains(c.finish(125), "rouse: guestError: the sandbox was parked") {
			t.Fatalf("it ended with %q", c.lastWords())
		}
		wantText(t, s.Run("exec", sb, "--", "echo", "awake"), "awake\n")
	}
	s.Eventually("the programs that were cut have ended", func() bool { return s.CLI(t.Context(), "exec", sb, "--", "pidof", "cat", "od").Code == 1 })
}
