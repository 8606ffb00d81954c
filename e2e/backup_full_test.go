//go:build full

package e2e

import (
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/internal/testbed"
)

func TestALargeSnapshotOfDebianMovesFromAMicroVMToGVisor(t *testing.T) {
	to := gvisorLife(t)
	from := lifeRig{cliUser{testbed.New(t, "--runtime", "microvm"), t}}
	pullDebian(t, from.T)
	id := from.Create(debianSandbox("sleep", "infinity")).ID
	from.sh(id, "head -c 1M /dev/urandom >/one; for i in $(seq 256); do cat /one; done >/large; rm -r /usr/share/nginx")
	const state = "cksum /large; ls /usr/share; python3 -c 'print(6 * 7)'; stat -c '%a %U' /usr/bin/passwd /var/lib/postgresql"
	want, file := from.sh(id, state), filepath.Join(t.TempDir(), "debian.rouse")
	from.Run("snapshot", "export", from.snapshot(id, "whole", false).ID, file)

	box := fromJSON[api.Sandbox](t, to.Run("snapshot", "import", file, "--runtime", "gvisor", "--json"))
	to.want("its runtime", box.Runtime, "gvisor")
	to.want("its state", to.sh(box.ID, state), want)
}

func TestACopyOfAStoppedDataFolderIsAWholeInstallation(t *testing.T) {
	l := ownLife(t)
	id := l.app(api.Settings{}).ID
	l.answers(id, "/count", "1")
	l.Check(l.Stop())
	restore := exec.CommandContext(t.Context(), "sh", "-ec", "tar --sparse -cf copy.tar data; rm -r data; tar -xpf copy.tar")
	restore.Dir = l.Root
	if got := testbed.Capture(restore); got.Code != 0 {
		t.Fatalf("%+v", got)
	}
	l.Check(l.Restart(t.Context()))
	l.answers(id, "/count", "2", api.DepthMemory)
}
