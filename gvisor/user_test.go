package gvisor

import (
	"crypto/rand"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rouse-vm/rouse/gvisor/cgroup"
	"github.com/rouse-vm/rouse/internal/assets"
	"github.com/rouse-vm/rouse/internal/testbed"
	"github.com/rouse-vm/rouse/internal/testbed/needs"
)

// asNobody runs some of these tests again as an ordinary user, whom the real script has set
// up on a host that exists only in a mount namespace.
func asNobody(t *testing.T, tests ...string) {
	t.Helper()
	needs.GVisor(t, Check(t.Context()))
	needs.Programs(t, "newuidmap", "fuse2fs")
	parent, err := cgroup.Find()
	must(t, err)
	agent, err := testbed.Agent()
	must(t, err)
	self, err := os.Executable()
	must(t, err)
	dir := t.TempDir()
	must(t, os.Chmod(filepath.Dir(dir), 0o711))
	cmd := exec.CommandContext(t.Context(), "testdata/as-nobody.sh", "-test.v", "-test.run="+strings.Join(tests, "|"))
	cmd.Env = append(os.Environ(), "dir="+dir, "tests="+self, "agent="+agent, "cache="+assets.Dir(), "group=test-"+rand.Text(),
		"cpu="+parent.CPU, "cpuacct="+parent.CPUAccount, "memory="+parent.Memory, "pids="+parent.PIDs)
	output, err := cmd.CombinedOutput()
	if text := string(output); err != nil || !strings.Contains(text, "--- PASS") || strings.Contains(text, "--- SKIP") {
		t.Errorf("%v\n%s", err, text)
	}
}

func TestAnOrdinaryUserWhoIsSetUpHasTheSameLimitsAndOwners(t *testing.T) {
	asNobody(t, "TestAGuestPastItsMemory", "TestAFullDisk", "TestFilesKeep", "TestASandboxIsNotRoot", "TestAKilledKeeper")
}
