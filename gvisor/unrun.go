package gvisor

import (
	"os"
	"strings"
	"sync"

	"github.com/rouse-vm/rouse/gvisor/keeper"
	"github.com/rouse-vm/rouse/internal/driver"
)

var bootID = sync.OnceValue(func() string {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return strings.TrimSpace(string(id))
})

// noteUnrun keeps an image through a crash of ours after it is spent and before the keeper is
// told to restore it. The keeper does not sync the note's removal, so it holds for this boot only.
func noteUnrun(f driver.Folder) {
	if path := f.Path(keeper.UnrunFile); os.Symlink(bootID(), path) != nil {
		_ = os.Remove(path)
		_ = os.Symlink(bootID(), path)
	}
}

func isUnrun(f driver.Folder) bool {
	boot, err := os.Readlink(f.Path(keeper.UnrunFile))
	return err == nil && boot == bootID()
}
