package inject

import (
	"context"
	"errors"
	"os/exec"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func TestAProcessThatMakesNoCallIsGivenUp(t *testing.T) {
	spinner := exec.CommandContext(t.Context(), "sh", "-c", "echo; while :; do :; done")
	output, err := spinner.StdoutPipe()
	if err := errors.Join(err, spinner.Start()); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = spinner.Wait() })
	if _, err := output.Read(make([]byte, 1)); err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if err := Run(ctx, spinner.Process.Pid, Call{Number: unix.SYS_GETPID}); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v", err)
	}
}
