package testbed

import (
	"os"
	"path/filepath"

	"github.com/rouse-vm/rouse/internal/assets"
	"github.com/rouse-vm/rouse/internal/durable"
)

// Where /dev/kvm opens and then hangs its guest, the probe costs each new data folder
// its whole time limit. So servers pass on its verdict, through the user's cache.
// The verdict names the build and the host's boot, and roused ignores a stale one.
// A failure here only costs a probe.

func cachedProbe() string { return filepath.Join(assets.Dir(), "testbed-accelerator") }

func (s *Server) ownProbe() string { return filepath.Join(s.Data, "microvm", "accelerator") }

func (s *Server) recallProbe() { copyProbe(cachedProbe(), s.ownProbe()) }

func (s *Server) rememberProbe() { copyProbe(s.ownProbe(), cachedProbe()) }

func copyProbe(from, to string) {
	if verdict, err := os.ReadFile(from); err == nil && os.MkdirAll(filepath.Dir(to), 0o700) == nil {
		_ = durable.WriteFile(to, verdict, 0o600)
	}
}
