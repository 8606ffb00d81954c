package e2e

import (
	"os"
	"os/exec"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/rouse-vm/rouse/internal/testbed"
	"github.com/rouse-vm/rouse/internal/testbed/steps"
)

// The full tests take every step of every operation.
func TestACrashOfEachPartAtSomeStepsOfSomeOperations(t *testing.T) {
	s := newStage(ownLife(t))
	struck := 0
	for i, which := range s.random.Perm(len(everyWork))[:8] {
		skip := s.random.IntN(8)
		// The first two have far more steps than the others.
		f := crashes[i%len(crashes)]
		if i%len(crashes) > 1 {
			skip = 0
		}
		if _, met := s.try(everyWork[which], f, func(steps.Step) bool { skip--; return skip < 0 }); met {
			struck++
		}
	}
	if s.Check(s.Audit(t.Context())); struck < len(crashes) {
		t.Errorf("only %d operations met a crash", struck)
	}
}

func TestADataFolderOfANewerVersionIsRefusedUntouched(t *testing.T) {
	s, data := testbed.Shared(t), t.TempDir()
	s.Check(os.CopyFS(data, fstest.MapFS{"format": {Data: []byte("2\n")}, "images/tmp/unfinished": {}}))
	list := func() string {
		return testbed.Capture(exec.Command("find", data, "-printf", "%p %m %s %C@\n")).Stdout
	}
	before := list()
	got := testbed.Capture(s.Program(t.Context(), "roused", "--data", data, "--listen", "127.0.0.1:0", "--api", "127.0.0.1:0"))
	if after := list(); got.Code != 1 || !strings.Contains(got.Stderr, "upgrade Rouse") || after != before || before == "" {
		t.Errorf("it gave %+v, and turned\n%sinto\n%s", got, before, after)
	}
}
