package gvisor

import (
	"os"
	"testing"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/internal/sparse"
)

// gVisor's sync reaches only the 1,000 files that it has used last.
func TestACrashOfTheHostKeepsManyNewFilesThatWereSynced(t *testing.T) {
	_, b := running(t)
	after := b.Sibling()
	b.Must(b.Driver.Create(b.Context(), after.Key, Name))
	disk := after.Folder().Disk()
	b.Must(os.Remove(disk))

	b.Shell("mkdir /many; cd /many; for n in $(seq 1500); do echo kept > $n; done; sync")
	// A crash leaves what has reached the disk's file, and none of what its mount has cached.
	b.Must(b.Driver.VM(b.Key).Pause(b.Context()))
	b.Must(sparse.Copy(b.Context(), b.Folder().Disk(), disk))

	after.Start(api.DepthCold)
	after.Expect("cat /many/* | grep -c kept", "1500")
}
