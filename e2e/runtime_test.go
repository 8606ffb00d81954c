package e2e

import (
	"strings"
	"testing"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/gvisor"
	it "github.com/rouse-vm/rouse/ignite/image/imagetest"
	"github.com/rouse-vm/rouse/internal/testbed"
	"github.com/rouse-vm/rouse/internal/testbed/needs"
)

// gvisorLife gives a test a server of its own, whose new sandboxes run on gVisor.
func gvisorLife(t *testing.T, args ...string) lifeRig {
	t.Helper()
	needs.GVisor(t, gvisor.Check(t.Context()))
	return ownLife(t, append([]string{"--runtime", gvisor.Name}, args...)...)
}

// onMicroVM skips a test, or the rest of it, that is about something which only a microVM has.
func onMicroVM(t *testing.T, what string) {
	t.Helper()
	if testbed.Runtime() == gvisor.Name {
		t.Skipf("gVisor has no %s", what)
	}
}

func TestGVisorWakesOnARequestAtEveryDepthAndOutlivesACrash(t *testing.T) {
	l := gvisorLife(t)
	box := l.app(api.Settings{})
	l.want("the runtime", box.Runtime, "gvisor")
	if doctor := l.Run("doctor"); !strings.Contains(doctor, "gvisor, native: a probe guest ran on runsc release-") || !strings.Contains(l.Log(), "runtime=gvisor") {
		t.Errorf("doctor says:\n%s\nand roused:\n%s", doctor, l.Log())
	}
	l.answers(box.ID, "/count", "1", "")
	l.Park(box.ID)
	l.answers(box.ID, "/count", "2", api.DepthWarm)
	l.Check(l.Restart(t.Context()))
	l.answers(box.ID, "/count", "3", api.DepthMemory)
	l.Kill()
	l.Check(l.Restart(t.Context()))
	l.answers(box.ID, "/count", "4", "")
	for _, child := range l.fork(box.ID, 2) {
		l.answers(child.ID, "/count", "5")
		l.want("a child's identity", l.sh(child.ID, `hostname; ip -4 -o address show eth0 | grep -o 'inet [0-9.]*'`), child.ID+"\ninet "+child.Address)
		l.want("what the egress daemon knows it as", l.sh(child.ID, "wget -qO- http://169.254.169.254/id"), child.ID)
	}
	l.ParkCold(box.ID)
	l.answers(box.ID, "/count", "1", api.DepthCold)
}

func TestASandboxKeepsItsRuntimeAndAColdRestoreTakesTheOther(t *testing.T) {
	l := gvisorLife(t, "--accelerator", "emulated")
	const (
		change = `mkdir -p /data/deep; echo $0 > /data/deep/$0; chown 1000:2000 /data/deep/$0; chmod 4640 /data/deep/$0; ln /data/deep/$0 /data/$0.link
ln -s nowhere /data/$0.symlink; truncate -s 300M /data/$0.sparse; rm /bin/$1; `
		look = `ls -R /bin /etc /top*; find /data ! -type d | sort | xargs stat -c '%N %F %u:%g %a %s %h %Y'; cat /data/deep/*`
	)
	box := l.app(api.Settings{})
	l.Run("exec", box.ID, "--", "sh", "-c", change+"rm -r /etc; mkdir /etc /top; touch /top/file", "first", "yes")
	snapshot := l.snapshot(box.ID, "first", true)
	if got := l.CLI(t.Context(), "snapshot", "restore", snapshot.ID, "--runtime", "microvm", "--with-memory"); got.Code == 0 || !strings.Contains(got.Stderr, "without memory") {
		t.Errorf("a restore with memory on another runtime gave %+v", got)
	}
	// The agent writes these at each boot.
	l.sh(box.ID, "touch /etc/hostname /etc/hosts /etc/resolv.conf")

	vm := l.restore(snapshot, api.RestoreRequest{Runtime: "microvm"})
	l.want("the runtime", vm.Runtime+" "+l.sh(vm.ID, "ls /dev/vdb"), "microvm /dev/vdb")
	l.want("the microVM's files", l.sh(vm.ID, look), l.sh(box.ID, look))

	l.Run("exec", vm.ID, "--", "sh", "-c", change+"mv /bin /topmoved; /topmoved/busybox ln -s topmoved /bin", "second", "nl")
	back := l.restore(l.snapshot(vm.ID, "second", false), api.RestoreRequest{Runtime: "gvisor"})
	l.want("the files back on gVisor", back.Runtime+l.sh(back.ID, look), "gvisor"+l.sh(vm.ID, look))

	l.answers(box.ID, "/count", "1")
	l.Args = []string{"--runtime", "microvm", "--accelerator", "emulated"}
	l.Check(l.Restart(t.Context()))
	l.answers(box.ID, "/count", "2", api.DepthMemory)
	l.want("the runtimes of a fork and of a new sandbox", l.fork(box.ID, 1)[0].Runtime+" "+l.app(api.Settings{}).Runtime, "gvisor microvm")
}

func TestGVisorRefusesAUserWhoIsNotSetUpAndNamesWhatItNeeds(t *testing.T) {
	t.Parallel()
	needs.GVisor(t, nil)
	options := asOrdinaryUser(t)
	options.Args = []string{"--runtime", "gvisor"}
	_, err := testbed.Start(t.Context(), options)
	for _, want := range []string{"gvisor cannot run here: it needs", "subordinate IDs", "cgroup", "rouse setup --gvisor-user 54321"} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q in it", err, want)
		}
	}
}

func TestGVisorRunsAnImageThatHasExtendedAttributes(t *testing.T) {
	l := gvisorLife(t)
	importByCLI(l.T, "marked", shellImage(l.T, it.GzipLayer(it.Tar(
		it.Dir("marked").WithXattr("user.label", "folder"),
		it.File("marked/file", "text").WithXattr("user.label", "file").WithOwner(33, 44),
		it.Symlink("marked/link", "file").WithXattr("trusted.label", "link"),
	))))
	request := smallSandboxOf("marked")
	request.Command = []string{"sleep", "1000000"}
	l.want("its files", l.sh(l.Create(request).ID, "cd /marked; ls; echo more >> file; cat link; stat -c %u:%g file"), "file\nlink\ntextmore\n33:44")
}
