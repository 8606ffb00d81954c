package agent

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/rouse-vm/rouse/guest/agent/process"
)

func TestAFreezeThatWasGivenUpDoesNotUndoTheResumeAfterIt(t *testing.T) {
	control, err := os.Create(filepath.Join(t.TempDir(), "cgroup.freeze"))
	if err != nil {
		t.Fatal(err)
	}
	defer control.Close()
	f := &freezer{control: int(control.Fd()), events: -1, processes: process.New(process.Config{})}

	// The loop has handled the abort and the resume before the freeze's goroutine runs.
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if err := f.thaw(); err != nil {
		t.Fatal(err)
	}
	if err := f.freeze(ctx); !errors.Is(err, context.Canceled) {
		t.Errorf("the freeze gave %v", err)
	}
	if written, _ := os.ReadFile(control.Name()); string(written) != "0" {
		t.Errorf("the cgroup was told %q", written)
	}
}
