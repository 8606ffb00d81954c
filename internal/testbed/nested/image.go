package nested

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/rouse-vm/rouse/ignite/image/imagetest"
	"github.com/rouse-vm/rouse/ignite/kernel"
	"github.com/rouse-vm/rouse/internal/assets"
)

// Where the host has Rouse's programs and its cache.
const (
	binDir   = "/opt/rouse"
	cacheDir = "/opt/cache"
)

// tree gathers the host's files from this machine.
type tree struct {
	entries []imagetest.Entry
	added   map[string]bool
	err     error
}

func (t *tree) file(from, to string) {
	if t.added[to] || t.err != nil {
		return
	}
	var content []byte
	content, t.err = os.ReadFile(from)
	t.added[to] = true
	t.entries = append(t.entries, imagetest.File(to, string(content)).WithMode(0o755))
}

// program adds a program with its libraries.
func (t *tree) program(from, to string) {
	t.file(from, to)
	// ldd fails on a static program, and lists nothing.
	libraries, _ := exec.Command("ldd", from).Output()
	for _, match := range regexp.MustCompile(`(/\S+) \(0x`).FindAllStringSubmatch(string(libraries), -1) {
		t.file(match[1], match[1])
	}
}

func (t *tree) glob(pattern string, add func(path string)) {
	paths, _ := filepath.Glob(pattern)
	if len(paths) == 0 {
		t.err = fmt.Errorf("there is no %s", pattern)
	}
	for _, path := range paths {
		add(path)
	}
}

// archive is the image of a machine on which set-up has run, with Rouse's programs from bin.
func archive(bin string, k kernel.Kernel, more func(*tree)) ([]byte, error) {
	t := &tree{added: map[string]bool{}, entries: []imagetest.Entry{imagetest.File("/etc/ld.so.cache", "")}}
	t.glob(bin+"/rouse*", func(path string) { t.program(path, binDir+"/"+filepath.Base(path)) })
	for _, name := range []string{assets.QEMU, assets.Redis, assets.Mkfs} {
		path, err := assets.Program(name)
		if err != nil {
			return nil, err
		}
		t.program(path, "/usr/bin/"+name)
	}
	for _, pattern := range []string{"/usr/share/qemu/bios-microvm.bin", "/usr/share/qemu/linuxboot*", "/usr/share/qemu/kvmvapic.bin", "/usr/lib/*/qemu/accel-tcg-x86_64.so"} {
		t.glob(pattern, func(path string) { t.file(path, path) })
	}
	cached := func(path string) { t.file(path, cacheDir+strings.TrimPrefix(path, assets.Dir())) }
	for _, path := range append([]string{assets.BusyBox(), k.Image}, k.Modules...) {
		cached(path)
	}
	t.glob(assets.Kernel()+"/lib/modules/*/modules.*", cached)
	for _, module := range []string{"virt/lib/irqbypass.ko", "arch/x86/kvm/kvm.ko", "arch/x86/kvm/kvm-amd.ko"} {
		t.glob(assets.Kernel()+"/lib/modules/*/kernel/"+module, func(path string) { t.file(path, "/opt/"+filepath.Base(path)) })
	}
	more(t)
	layer := imagetest.PlainLayer(imagetest.Tar(t.entries...))
	return imagetest.Layout(imagetest.Image{Layers: []imagetest.Layer{layer}}).Tar(), t.err
}
