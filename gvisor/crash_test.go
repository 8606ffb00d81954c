package gvisor

import (
	"os"
	"testing"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/gvisor/keeper"
	"github.com/rouse-vm/rouse/internal/driver/process"
	"github.com/rouse-vm/rouse/internal/sparse"
)

// gVisor's own sync reaches only the 1,000 files that it has used last.
func TestACrashOfTheHostKeepsAllThatWasWrittenBeforeASync(t *testing.T) {
	_, b := running(t)
	b.Shell("mkdir /many; cd /many; for n in $(seq 1500); do echo first > $n; done; sync")
	for word, sync := range map[string]string{"again": "sync", "later": "sync -f /"} {
		after := b.Sibling()
		b.Must(b.Driver.Create(b.Context(), after.Key, Name))
		disk := after.Folder().Disk()
		b.Must(os.Remove(disk))

		b.Shell("cd /many; for n in $(seq 1500); do echo " + word + " 1<> $n; done; " + sync)
		// A crash leaves what has reached the disk's file, and none of what its mount has cached.
		b.Must(b.Driver.VM(b.Key).Pause(b.Context()))
		b.Must(sparse.Copy(b.Context(), b.Folder().Disk(), disk))
		b.Must(b.Driver.VM(b.Key).Continue(b.Context()))

		after.Start(api.DepthCold)
		after.Expect("cat /many/* | grep -c "+word, "1500")
	}
}

func TestAKilledKeeperThatWasBusyWritingKeepsSyncedWrites(t *testing.T) {
	_, b := running(t)
	b.Shell(`mkdir /d; cd /d; seq 20000 > log; sync log
(n=0; while :; do n=$((n+1)); seq 999 >> log; seq 999 > $n; done) > /dev/null 2>&1 &
until [ -e 20 ]; do sleep 0.05; done`)
	b.Must(process.Evict(b.Folder().Path(keeper.LockFile)))
	if b.Ended() == nil {
		t.Error("it ended with no error")
	}
	b.Start(api.DepthCold)
	b.Expect("sed -n 20000p /d/log; rm -r /d; sync; echo whole", "20000\nwhole")
}
