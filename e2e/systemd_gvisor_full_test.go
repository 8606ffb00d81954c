//go:build full

package e2e

import (
	"strings"
	"testing"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/internal/testbed"
	"github.com/rouse-vm/rouse/internal/testbed/nested"
)

func TestUnderSystemdAnOrdinaryUsersGVisorStaysInItsDelegatedCgroup(t *testing.T) {
	h := nested.StartSystemdWithGVisor(t, "../packaging")
	request := testbed.App()
	request.Memory = 128 * api.MiB
	id := h.Create(request).ID
	count := func(want string, depth api.Depth) {
		t.Helper()
		if got := h.Get(id, "/count"); got.Body != want || got.Header.Get("Rouse-Wake") != string(depth) {
			t.Fatalf("got %+v, want %s after the wake %q", got, want, depth)
		}
	}
	count("1", "")
	const limits = `cd /sys/fs/cgroup/host/system.slice/roused.service
for group in sandbox-*; do [ -z "$(cat $group/keeper/cgroup.procs)" ] || cat $group/cpu.max $group/guest/memory.max $group/guest/pids.max; done | sort -u`
	if got := strings.Join(strings.Fields(h.Shell(limits)), " "); got != "100000 100000 234881024 8192" {
		t.Errorf("the limits are %q", got)
	}

	h.Park(id)
	h.Shell("kill -9 $(pidof rouse-keeper)")
	count("2", api.DepthMemory)

	h.Run("exec", id, "--", "sh", "-c", "echo kept > /file; chown 1000:1000 /file; sync")
	if got := testbed.Capture(h.Command(t.Context(), "exec", id, "--", "dd", "if=/dev/zero", "of=/dev/null", "bs=400M", "count=1")); got.Code == 0 {
		t.Errorf("it filled more memory than it has: %+v", got)
	}
	h.Eventually("the file has its owner", func() bool {
		return testbed.Capture(h.Command(t.Context(), "exec", id, "--", "stat", "-c", "%u", "/file")).Stdout == "1000\n"
	})
}
