//go:build full

package gvisor

import (
	"os"
	"syscall"
	"testing"

	"github.com/rouse-vm/rouse/api"
)

func TestAnOrdinaryUserWhoIsSetUpPassesAllTheOtherTests(t *testing.T) {
	asNobody(t, "TestConformance", "TestAGuestUses", "TestAGuestThatFills", "TestACrash", "TestOpenFiles", "TestASpare")
}

func TestTheDiskOfAKilledFuse2fsIsMended(t *testing.T) {
	if os.Getuid() == 0 {
		asNobody(t, t.Name())
		return
	}
	_, b := running(t)
	b.Shell("echo kept > /file; sync; mkdir /d; for n in $(seq 50); do seq 999 > /d/$n; done")
	for _, pid := range members(t, b.Driver.VM(b.Key).(*vm).Cgroup.Keeper(), "fuse2fs") {
		must(t, syscall.Kill(pid, syscall.SIGKILL))
	}
	if b.Ended() == nil {
		t.Error("it ended with no error")
	}
	b.Start(api.DepthCold)
	b.Expect("rm -rf /d; seq 99999 > /new; sync; cat /file", "kept")
}
