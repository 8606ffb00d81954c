package nested

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/rouse-vm/rouse/internal/assets"
	"github.com/rouse-vm/rouse/internal/testbed/needs"
)

// setUpGVisor leaves the user rouse as the set-up script would.
const setUpGVisor = `set -e
insmod /opt/fuse.ko
echo '+cpu +memory +pids' >/sys/fs/cgroup/cgroup.subtree_control
chmod 666 /dev/fuse
chmod u+s /usr/bin/newuidmap /usr/bin/newgidmap
echo rouse:100000:65536 | tee /etc/subuid >/etc/subgid
echo 'runtime: gvisor' >>/etc/rouse/roused.yaml
`

// StartSystemdWithGVisor is StartSystemd with the drop-in for gVisor. The host has cgroups of
// version 2, of which systemd delegates one to a roused that is not root.
func StartSystemdWithGVisor(tb testing.TB, packaging string) *Host {
	tb.Helper()
	programs := []string{"newuidmap", "newgidmap", "fuse2fs", "e2fsck"}
	needs.Programs(tb, programs...)
	return startSystemd(tb, packaging, setUpGVisor, func(t *tree) {
		for _, name := range programs {
			path, _ := assets.Program(name)
			t.program(path, "/usr/bin/"+name)
		}
		cached := func(path string) { t.file(path, cacheDir+strings.TrimPrefix(path, assets.Dir())) }
		t.glob(assets.Runsc(), cached)
		t.glob(filepath.Dir(assets.Runsc())+"/gvisor-bin/*", cached)
		t.glob(assets.Kernel()+"/lib/modules/*/kernel/fs/fuse/fuse.ko", func(path string) { t.file(path, "/opt/fuse.ko") })
		t.file(filepath.Join(packaging, "roused-gvisor.conf"), "/etc/systemd/system/roused.service.d/gvisor.conf")
	})
}
