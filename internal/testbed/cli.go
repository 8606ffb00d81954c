package testbed

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/rouse-vm/rouse/internal/assets"
)

// Program returns a command for one of Rouse's programs, as the server's user and
// with Root as its home and working folder. It has no ROUSE_API or ROUSE_TOKEN.
func (s *Server) Program(ctx context.Context, name string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, filepath.Join(s.Bin, name), args...)
	cmd.Dir, cmd.WaitDelay = s.Root, 5*time.Second
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: s.User}
	cmd.Env = append(os.Environ(), "HOME="+s.Root, "ROUSE_CACHE="+assets.Dir(), "ROUSE_API=", "ROUSE_TOKEN=",
		"XDG_DATA_HOME=", "XDG_STATE_HOME=", "XDG_CONFIG_HOME=", "XDG_CACHE_HOME=")
	cmd.Env = append(cmd.Env, s.Env...)
	return cmd
}

// Command returns a command for the CLI, set to use this server.
func (s *Server) Command(ctx context.Context, args ...string) *exec.Cmd {
	cmd := s.Program(ctx, "rouse", args...)
	cmd.Env = append(cmd.Env, "ROUSE_API="+s.API, "ROUSE_TOKEN="+s.Token)
	return cmd
}

// Result is how a program ended. Code is -1 if it could not start, or was killed.
type Result struct {
	Stdout, Stderr string
	Code           int
}

// Capture runs a command to its end, for at most Limit. It leaves a Stdout or
// Stderr that is already set.
func Capture(cmd *exec.Cmd) Result {
	var stdout, stderr strings.Builder
	if cmd.Stdout == nil {
		cmd.Stdout = &stdout
	}
	if cmd.Stderr == nil {
		cmd.Stderr = &stderr
	}
	err := cmd.Start()
	if err == nil {
		defer time.AfterFunc(Limit, func() { _ = cmd.Process.Kill() }).Stop()
		err = cmd.Wait()
	}
	if _, exited := errors.AsType[*exec.ExitError](err); err != nil && !exited {
		stderr.WriteString(err.Error())
	}
	return Result{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

// CLI runs the CLI to its end, with no input.
func (s *Server) CLI(ctx context.Context, args ...string) Result {
	return Capture(s.Command(ctx, args...))
}
