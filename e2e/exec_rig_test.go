package e2e

import (
	"io"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"

	"github.com/creack/pty"

	"github.com/rouse-vm/rouse/internal/testbed"
)

// liveCLI is a run of the CLI that a test talks to.
type liveCLI struct {
	t     *testing.T
	s     *testbed.T
	cmd   *exec.Cmd
	input io.WriteCloser
	// screen is the master of its terminal, if it has one.
	screen *os.File
	ended  chan struct{}

	mu     sync.Mutex
	output strings.Builder // stdout and stderr
}

// startCLI runs the CLI with its input held open.
func startCLI(t *testing.T, s *testbed.T, args ...string) *liveCLI {
	t.Helper()
	c := &liveCLI{t: t, s: s, cmd: s.Command(t.Context(), args...), ended: make(chan struct{})}
	c.cmd.Stdout, c.cmd.Stderr = c, c
	var err error
	c.input, err = c.cmd.StdinPipe()
	s.Check(err)
	s.Check(c.cmd.Start())
	go func() {
		defer close(c.ended)
		_ = c.cmd.Wait()
	}()
	return c
}

// startCLIOnTerminal runs the CLI as a user at a window of 30 rows by 100 columns would.
func startCLIOnTerminal(t *testing.T, s *testbed.T, args ...string) *liveCLI {
	t.Helper()
	c := &liveCLI{t: t, s: s, cmd: s.Command(t.Context(), args...), ended: make(chan struct{})}
	c.cmd.Env = append(c.cmd.Env, "TERM=xterm-kitty")
	var err error
	c.screen, err = pty.StartWithSize(c.cmd, &pty.Winsize{Rows: 30, Cols: 100})
	s.Check(err)
	t.Cleanup(func() { _ = c.screen.Close() })
	c.input = c.screen
	go func() {
		defer close(c.ended)
		_, _ = io.Copy(c, c.screen)
		_ = c.cmd.Wait()
	}()
	return c
}

func (c *liveCLI) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.output.Write(p)
}

func (c *liveCLI) text() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.output.String()
}

func (c *liveCLI) hasEnded() bool {
	select {
	case <-c.ended:
		return true
	default:
		return false
	}
}

func (c *liveCLI) say(text string) {
	c.t.Helper()
	_, err := io.WriteString(c.input, text)
	c.s.Check(err)
}

func (c *liveCLI) signal(signal os.Signal) {
	c.t.Helper()
	c.s.Check(c.cmd.Process.Signal(signal))
}

func (c *liveCLI) expect(text string) {
	c.t.Helper()
	_ = testbed.Poll(c.t.Context(), func() (bool, error) { return c.hasEnded() || strings.Contains(c.text(), text), nil })
	if !strings.Contains(c.text(), text) {
		c.t.Fatalf("rouse %q never wrote %q: %s", c.cmd.Args[1:], text, c.lastWords())
	}
}

// finish waits for an exit code, and returns the output.
func (c *liveCLI) finish(code int) string {
	c.t.Helper()
	c.s.Eventually("the CLI has ended", c.hasEnded)
	if got := c.cmd.ProcessState.ExitCode(); got != code {
		c.t.Fatalf("rouse %q exited with %d, not %d: %s", c.cmd.Args[1:], got, code, c.lastWords())
	}
	return c.text()
}

func (c *liveCLI) lastWords() string {
	text := c.text()
	return text[max(0, len(text)-1000):]
}

// runScript runs a shell script in a sandbox, which must succeed, and returns its output.
func runScript(s *testbed.T, sb, script string) string {
	return s.Run("exec", sb, "--", "sh", "-ec", script)
}

func wantText(t *testing.T, got, want string) {
	t.Helper()
	if got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
