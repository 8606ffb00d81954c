// Package kernel finds a guest kernel and its modules, and packs the initramfs.
package kernel

import (
	"bytes"
	"debug/elf"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// drivers are what a guest needs, built in or as modules.
var drivers = []string{"virtio_mmio", "virtio_blk", "virtio_console", "virtio_net", "tcp_diag", "erofs", "ext4", "overlay"}

// Kernel is a kernel that guests can boot.
type Kernel struct {
	// Image is a bzImage, or a vmlinux with a PVH entry.
	Image string
	// Modules are the files to load, in order.
	Modules []string
}

// Find takes the folder of an unpacked kernel package, or a kernel file. The
// modules of ROOT/boot/vmlinuz-VERSION are in ROOT/lib/modules/VERSION; a kernel
// with no such folder must have its drivers built in.
func Find(path string) (Kernel, error) {
	info, err := os.Stat(path)
	if err != nil {
		return Kernel{}, fmt.Errorf("guest kernel: %w", err)
	}
	if info.IsDir() {
		images, _ := fs.Glob(os.DirFS(path), "boot/vmlinu[xz]-*")
		if len(images) != 1 {
			return Kernel{}, fmt.Errorf("guest kernel: %s must hold one boot/vmlinuz-VERSION, and holds %d", path, len(images))
		}
		path = filepath.Join(path, images[0])
	}
	_, version, _ := strings.Cut(filepath.Base(path), "-")
	dir := filepath.Join(filepath.Dir(path), "../lib/modules", version)
	if _, err := os.Stat(dir); version == "" || errors.Is(err, fs.ErrNotExist) {
		return Kernel{Image: path}, nil
	}
	modules, err := resolve(dir)
	if err != nil {
		return Kernel{}, fmt.Errorf("guest kernel %s: %w", path, err)
	}
	return Kernel{Image: path, Modules: modules}, nil
}

// resolve orders the modules that drivers need. A package that was never
// installed has no modules.dep, so each module is asked.
func resolve(dir string) ([]string, error) {
	builtIn, err := index(dir, "modules.builtin")
	if err != nil {
		return nil, err
	}
	loadable, err := index(dir, "modules.order")
	if err != nil {
		return nil, err
	}
	var order, seen []string
	var add func(name string) error
	add = func(name string) error {
		if builtIn[name] != nil || slices.Contains(seen, name) {
			return nil
		}
		seen = append(seen, name)
		if loadable[name] == nil {
			return fmt.Errorf("it has no %s driver", name)
		}
		path := loadable[name].path
		needs, err := dependencies(path)
		if err != nil {
			return fmt.Errorf("module %s must be an uncompressed .ko file: %w", name, err)
		}
		for _, need := range needs {
			if err := add(need); err != nil {
				return err
			}
		}
		order = append(order, path)
		return nil
	}
	for _, name := range drivers {
		if err := add(name); err != nil {
			return nil, err
		}
	}
	return order, nil
}

type module struct{ path string }

// index reads a list of modules, by name.
func index(dir, list string) (map[string]*module, error) {
	text, err := os.ReadFile(filepath.Join(dir, list))
	modules := map[string]*module{}
	for path := range strings.FieldsSeq(string(text)) {
		modules[moduleName(filepath.Base(path))] = &module{filepath.Join(dir, path)}
	}
	return modules, err
}

func moduleName(file string) string {
	return strings.ReplaceAll(strings.TrimSuffix(file, ".ko"), "-", "_")
}

func dependencies(path string) ([]string, error) {
	file, err := elf.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	section := file.Section(".modinfo")
	if section == nil {
		return nil, errors.New("it has no .modinfo")
	}
	info, err := section.Data()
	var names []string
	for field := range bytes.SplitSeq(info, []byte{0}) {
		if list, ok := strings.CutPrefix(string(field), "depends="); ok && list != "" {
			names = strings.Split(moduleName(list), ",")
		}
	}
	return names, err
}
