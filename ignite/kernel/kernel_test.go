package kernel

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/rouse-vm/rouse/internal/assets"
	"github.com/rouse-vm/rouse/internal/testbed/needs"
)

func TestDebiansModulesFollowWhatTheyNeed(t *testing.T) {
	needs.Setup(t)
	k, err := Find(assets.Kernel())
	if err != nil {
		t.Fatal(err)
	}
	if byFile, err := Find(k.Image); err != nil || !slices.Equal(byFile.Modules, k.Modules) {
		t.Errorf("by its file it is %v, %v", byFile, err)
	}
	archive, err := k.Initramfs([]byte("agent"))
	if err != nil {
		t.Fatal(err)
	}
	list := exec.Command(assets.BusyBox(), "cpio", "-t")
	list.Stdin = bytes.NewReader(archive)
	output, err := list.Output()
	names := string(output)
	ring, mmio := strings.Index(names, "virtio_ring.ko"), strings.Index(names, "virtio_mmio.ko")
	if err != nil || !strings.Contains(names, "init\n") || ring < 0 || mmio < ring {
		t.Errorf("cpio lists %q, %v", names, err)
	}
}

func TestAnAgentThatNeedsLibrariesIsRefusedWithTheFix(t *testing.T) {
	needs.Setup(t)
	for program, refused := range map[string]bool{"/bin/ls": true, assets.BusyBox(): false} {
		agent, err := os.ReadFile(program)
		if err != nil {
			t.Fatal(err)
		}
		if _, err := (Kernel{}).Initramfs(agent); (err != nil) != refused || refused && !strings.Contains(err.Error(), "CGO_ENABLED=0") {
			t.Errorf("%s gave %v", program, err)
		}
	}
}

func TestAKernelThatCannotServeIsRefusedWithTheCause(t *testing.T) {
	for want, files := range map[string]map[string]string{
		"holds 0":               {},
		"no virtio_mmio driver": {"boot/vmlinuz-1": "", "lib/modules/1/modules.builtin": "", "lib/modules/1/modules.order": ""},
		"uncompressed .ko":      {"boot/vmlinuz-1": "", "lib/modules/1/modules.builtin": "", "lib/modules/1/modules.order": "virtio_mmio.ko"},
	} {
		dir := t.TempDir()
		for name, text := range files {
			path := filepath.Join(dir, name)
			_ = os.MkdirAll(filepath.Dir(path), 0o755)
			if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
				t.Fatal(err)
			}
		}
		if _, err := Find(dir); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
