package nested

import (
	"path/filepath"
	"testing"

	"github.com/rouse-vm/rouse/internal/testbed/needs"
)

// bootSystemd installs Rouse as the manual says, and runs systemd as PID 1 of a namespace.
// The host has no journald, so a drop-in sends the log to a file.
const bootSystemd = withKVM + `
echo 'root:x:0:0::/root:/bin/sh
rouse:x:900:900::/var/lib/rouse:/bin/false' >/etc/passwd
printf 'root:x:0:\nkvm:x:36:\nrouse:x:900:\n' >/etc/group
mkdir -p /usr/local/bin /var/lib/rouse/.cache /etc/systemd/system/roused.service.d /home /root /run
ln -s ` + binDir + `/* /usr/local/bin
ln -s ` + cacheDir + `/busybox /usr/bin/kill
ln -s ` + cacheDir + ` /var/lib/rouse/.cache/rouse
cd /etc/systemd/system
chmod 644 roused.service
for target in sysinit basic; do echo '[Unit]' >$target.target; done
printf '[Service]\nStandardOutput=append:/roused.log\n' >roused.service.d/log.conf
mkdir /sys/fs/cgroup/host
# unshare stays outside, since a cgroup with a process of its own can hand on no controller.
exec unshare -p -f -m --mount-proc sh -c 'echo $$ >/sys/fs/cgroup/host/cgroup.procs
exec env container=test /lib/systemd/systemd --unit=roused.service' >>/roused.log 2>&1`

// StartSystemd is Start for a host on which this machine's systemd runs roused, with
// the unit and the configuration file in a folder.
func StartSystemd(tb testing.TB, packaging string) *Host {
	tb.Helper()
	return startSystemd(tb, packaging, "", func(*tree) {})
}

// startSystemd runs a script first, and more adds to the host's files.
func startSystemd(tb testing.TB, packaging, script string, more func(*tree)) *Host {
	tb.Helper()
	needs.Programs(tb, "systemctl")
	return start(tb, "/var/lib/rouse/data", []string{script + bootSystemd}, func(t *tree) {
		more(t)
		t.glob("/lib/systemd/systemd", func(path string) { t.program(path, path) })
		t.program("/bin/systemctl", "/usr/bin/systemctl")
		t.file("/etc/os-release", "/etc/os-release")
		t.file(filepath.Join(packaging, "roused.service"), "/etc/systemd/system/roused.service")
		t.file(filepath.Join(packaging, "roused.yaml"), "/etc/rouse/roused.yaml")
	})
}

// Systemctl runs systemctl with these arguments, and returns its output.
func (h *Host) Systemctl(args string) string {
	h.tb.Helper()
	return h.Shell(`nsenter -t "$(pidof systemd)" -m -p /usr/bin/systemctl ` + args)
}
