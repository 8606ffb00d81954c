//go:build full

package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/internal/testbed"
	"github.com/rouse-vm/rouse/internal/testbed/needs"
	"github.com/rouse-vm/rouse/internal/testbed/nested"
)

func TestSystemdFindsNoFaultWithTheUnit(t *testing.T) {
	needs.Programs(t, "systemd-analyze")
	// It wants the programs to exist.
	unit := strings.NewReplacer("=roused ", "=true ", "=kill ", "=true ").Replace(packaged(t, "roused.service"))
	path := filepath.Join(t.TempDir(), "roused.service")
	if err := os.WriteFile(path, []byte(unit), 0o600); err != nil {
		t.Fatal(err)
	}
	got := testbed.Capture(exec.CommandContext(t.Context(), "systemd-analyze", "verify", path))
	if got.Code != 0 || strings.Contains(got.Stdout+got.Stderr, "roused.service:") {
		t.Errorf("%+v", got)
	}
}

func TestUnderSystemdVMMsOutliveACrashAndAStopParks(t *testing.T) {
	// The emulated host is too slow for the usual probe of KVM.
	dir := t.TempDir()
	for name, more := range map[string]string{"roused.service": "", "roused.yaml": "accelerator: kvm\n"} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(packaged(t, name)+more), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	h := nested.StartSystemd(t, dir)
	id := h.Create(testbed.App()).ID
	count := func(want string, depth api.Depth) {
		t.Helper()
		if got := h.Get(id, "/count"); got.Body != want || got.Header.Get("Rouse-Wake") != string(depth) {
			t.Fatalf("got %+v, want %s after the wake %q", got, want, depth)
		}
	}
	count("1", "")
	h.Systemctl("reload roused")
	h.Eventually("it has reloaded", func() bool { return strings.Contains(h.Shell("cat /roused.log"), `"msg":"reloaded`) })

	h.Shell("kill -9 $(pidof roused)")
	h.Eventually("systemd has started it again", func() bool {
		state := h.Systemctl("show roused -p NRestarts -p ActiveState")
		return strings.Contains(state, "NRestarts=1") && strings.Contains(state, "=active")
	})
	h.HTTP.CloseIdleConnections()
	count("2", "")

	h.Systemctl("stop roused")
	if result := h.Systemctl("show roused -p Result"); result != "Result=success" {
		t.Errorf("the stop gave %s", result)
	}
	if left := h.Shell("ps -o user,args | grep ^rouse || true"); left != "" {
		t.Errorf("the stop left %s", left)
	}
	h.Systemctl("start roused")
	h.HTTP.CloseIdleConnections()
	count("3", api.DepthMemory)
}
