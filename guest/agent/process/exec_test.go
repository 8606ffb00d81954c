package process

import (
	"io"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rouse-vm/rouse/guest/protocol"
)

var (
	terminated = protocol.Exit{Code: 143, Signal: 15}
	killed     = protocol.Exit{Code: 137, Signal: 9}
)

// ended also counts a zombie, since this machine's PID 1 may never reap it.
func ended(pid string) bool {
	stat, err := os.ReadFile("/proc/" + strings.TrimSpace(pid) + "/stat")
	return err != nil || strings.Contains(string(stat), ") Z ")
}

func TestExecKeepsItsOutputsApartAndGivesItsExit(t *testing.T) {
	r := newRig(t)
	s := r.exec(protocol.Process{Args: sh("echo out; echo err >&2; exit 7"), Stdin: true})
	if stdout := s.finish(protocol.Exit{Code: 7}); stdout != "out\n" || s.stderr.String() != "err\n" {
		t.Errorf("got %q and %q", stdout, s.stderr.String())
	}
	r.exec(protocol.Process{Args: sh("kill -9 $$")}).finish(killed)
}

func TestInputOfAnySizeComesBackUnchanged(t *testing.T) {
	r := newRig(t)
	for _, size := range []int64{0, 1, firstBuffer, firstBuffer + 1, protocol.MaxOutput, protocol.MaxOutput + 1, 3 << 20} {
		input, _ := io.ReadAll(io.LimitReader(rand.NewChaCha8([32]byte{}), size))
		s := r.exec(protocol.Process{Args: []string{"cat"}, Stdin: true})
		s.say(string(input))
		r.check(s.CloseWrite())
		if got := s.finish(protocol.Exit{}); got != string(input) {
			t.Errorf("%d bytes came back as %d others", size, len(got))
		}
	}
}

func TestAProgramThatCannotRunSaysWhy(t *testing.T) {
	r := newRig(t)
	r.check(os.WriteFile(r.dir+"/plain", nil, 0o644))
	r.check(os.WriteFile(r.dir+"/crlf", []byte("#!/bin/sh\r\n"), 0o755))
	for _, c := range []struct {
		program, cause string
		code           uint8
	}{
		{"no-such-program", "not found in PATH", 127},
		{"", "not found", 127},
		{"./missing", "not found", 127},
		{"./plain", "not an executable file", 126},
		{r.dir, "not an executable file", 126},
	} {
		s := r.exec(protocol.Process{Args: []string{c.program}, WorkDir: r.dir})
		if s.finish(protocol.Exit{Code: c.code}); !strings.Contains(s.stderr.String(), c.cause) {
			t.Errorf("%q: got %q, want %q", c.program, s.stderr.String(), c.cause)
		}
	}
	// A fork by another test may hold the script open for a moment, which makes it busy.
	r.eventually("the script is blamed for its line ends", func() bool {
		s := r.exec(protocol.Process{Args: []string{r.dir + "/crlf"}})
		<-s.ended
		return s.exit.Code == 127 && strings.Contains(s.stderr.String(), "CRLF")
	})
}

func TestABadUserOrFolderIsRefused(t *testing.T) {
	r := newRig(t)
	for text, process := range map[string]protocol.Process{
		`no user "no-such-user"`: {Args: []string{"true"}, User: "no-such-user"},
		`no folder "/no/such"`:   {Args: []string{"true"}, WorkDir: "/no/such"},
		"no command":             {},
	} {
		_, err := r.Exec(r.ctx, process)
		r.wantFault(err, protocol.FaultInvalid, text)
	}
}

func TestLaterVariablesReplaceEarlierOnes(t *testing.T) {
	r := newRig(t)
	r.check(r.SetSecrets(r.ctx, []protocol.Secret{{Name: "B", Value: "secret"}, {Name: "C", Value: "secret"}, {Name: "BINARY", Value: "a\x00b"}}))
	r.check(r.Start(r.ctx, protocol.Command{Env: []string{"A=first", "A=x=y", "B=image", "HOME=/elsewhere", "malformed"}, WorkDir: r.dir + "/made"}))
	hostname, _ := os.Hostname()
	want := "PATH=" + defaultPath + "\nHOSTNAME=" + hostname + "\nHOME=/elsewhere\nA=x=y\nB=secret\nC=own\n"
	if got := r.exec(protocol.Process{Args: []string{"env"}, Env: []string{"C=own"}}).finish(protocol.Exit{}); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	if got := r.exec(protocol.Process{Args: []string{"cat", "BINARY"}, WorkDir: "../secrets"}).finish(protocol.Exit{}); got != "a\x00b" {
		t.Errorf("the secret's file holds %q", got)
	}
	r.wantFault(r.SetSecrets(r.ctx, []protocol.Secret{{Name: "../up"}}), protocol.FaultInvalid, "../up")
}

func TestATimeoutEndsTheGroupEvenIfItResists(t *testing.T) {
	r := newRig(t)
	s := r.exec(protocol.Process{Args: sh("trap '' TERM; sleep 1000 & echo $!; wait"), Timeout: 500 * time.Millisecond})
	if <-s.ended; s.exit.Code != protocol.ExitTimedOut || !s.exit.TimedOut {
		t.Fatalf("got %+v, %v", s.exit, s.err)
	}
	// On a very slow machine the timeout comes before the echo.
	if pid := s.stdout.String(); pid != "" {
		r.eventually("its child has ended", func() bool { return ended(pid) })
	}
}

func TestASignalGetsPastUnreadInput(t *testing.T) {
	r := newRig(t)
	s := r.exec(protocol.Process{Args: []string{"sleep", "1000"}, Stdin: true})
	s.say(strings.Repeat("x", 100<<10))
	go func() { _, _ = s.Write(make([]byte, 8<<20)) }()
	r.check(s.Signal(r.ctx, int(syscall.SIGTERM)))
	s.finish(terminated)
}

func TestAnExecEndsWithItsSession(t *testing.T) {
	r := newRig(t)
	s := r.exec(protocol.Process{Args: sh("sleep 1000 & echo $!; wait")})
	s.expect("\n")
	s.Close()
	r.eventually("its child has ended", func() bool { return ended(s.stdout.String()) })
}

func TestADaemonNeitherHoldsUpAnExecNorDiesWithIt(t *testing.T) {
	r := newRig(t)
	daemon := "(until [ -e go ]; do sleep 0.01; done; echo late; touch survived) & echo $$"
	group, err := strconv.Atoi(strings.TrimSpace(r.exec(protocol.Process{Args: sh(daemon), WorkDir: r.dir}).finish(protocol.Exit{})))
	r.check(err)
	defer func() { _ = syscall.Kill(-group, syscall.SIGKILL) }()
	r.check(os.WriteFile(r.dir+"/go", nil, 0o600))
	r.eventually("the daemon has written", func() bool {
		_, err := os.Stat(r.dir + "/survived")
		return err == nil
	})
}

func TestASlowReaderGetsTheLastOutput(t *testing.T) {
	r := newRig(t)
	const size = 200 << 10
	session, err := r.Exec(r.ctx, protocol.Process{Args: []string{"head", "-c", strconv.Itoa(size), "/dev/zero"}})
	time.Sleep(3 * lingerTime)
	if got := r.collect(session, err).finish(protocol.Exit{}); len(got) != size {
		t.Errorf("got %d bytes of %d", len(got), size)
	}
}

func TestATerminalHasASizeAndControlKeys(t *testing.T) {
	r := newRig(t)
	s := r.exec(protocol.Process{Args: sh("stty size; read line; stty size; exec cat"), Terminal: &protocol.Window{Columns: 100, Rows: 30}})
	s.expect("30 100\r\n")
	r.check(s.Resize(r.ctx, protocol.Window{Columns: 120, Rows: 40}))
	s.say("\r")
	s.expect("40 120\r\n")
	s.say("echoed\r")
	s.expect("echoed\r\nechoed\r\n")
	s.say("\x03")
	s.finish(protocol.Exit{Code: 130, Signal: 2})

	plain := r.exec(protocol.Process{Args: []string{"cat"}, Stdin: true})
	r.wantFault(plain.Resize(r.ctx, protocol.Window{}), protocol.FaultInvalid, "no terminal")
}

func TestTheEndOfInputReachesEveryReaderOfATerminal(t *testing.T) {
	r := newRig(t)
	s := r.exec(protocol.Process{Args: sh("wc -c; cat"), Terminal: &protocol.Window{}})
	s.say("no newline")
	r.check(s.CloseWrite())
	if got := s.finish(protocol.Exit{}); !strings.HasSuffix(got, "10\r\n") {
		t.Errorf("got %q", got)
	}
}
