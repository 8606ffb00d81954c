// Package ignite turns an OCI image and a kernel into a microVM, on QEMU's
// microvm machine. It is the driver's runtime for hosts with or without KVM.
//
// Its folder holds:
//
//	accelerator   what the KVM probe found
//	templates/    guests booted once per image and size, which cold starts resume
//	scratch/      guests that are booting to become templates
//	spares/       VMMs that wait for a sandbox
package ignite

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/ignite/image"
	"github.com/rouse-vm/rouse/ignite/kernel"
	"github.com/rouse-vm/rouse/ignite/memory"
	"github.com/rouse-vm/rouse/ignite/vmm"
	"github.com/rouse-vm/rouse/internal/assets"
	"github.com/rouse-vm/rouse/internal/driver"
)

// Name is what users call this runtime.
const Name = "microvm"

const scratchDir, sparesDir = "scratch", "spares"

// Config configures a Runtime.
type Config struct {
	// Dir is the runtime's own folder, on the file system of the driver's.
	Dir string
	// Agent is the path of rouse-guest.
	Agent string
	// Kernel is a kernel file or an unpacked kernel package. By default it is the
	// one that set-up unpacked.
	Kernel string
	// Accelerator is KVM or Emulated. Anything else means KVM where it works.
	Accelerator string
	Images      *image.Store
	Logger      *slog.Logger
}

// Runtime implements driver.Runtime.
type Runtime struct {
	config Config

	// Open sets the rest.
	qemu      string
	launcher  *os.File
	kernel    kernel.Kernel
	initramfs []byte
	host      host
	templates *templates
}

var _ driver.Runtime = (*Runtime)(nil)

// New returns a runtime that has yet to be opened.
func New(config Config) *Runtime {
	if config.Logger == nil {
		config.Logger = slog.New(slog.DiscardHandler)
	}
	if config.Kernel == "" {
		config.Kernel = assets.Kernel()
	}
	return &Runtime{config: config}
}

// Name implements driver.Runtime.
func (*Runtime) Name() string { return Name }

// Open finds out whether KVM works.
func (r *Runtime) Open(ctx context.Context) (api.Runtime, error) {
	if err := errors.Join(r.clear(scratchDir), r.clear(sparesDir)); err != nil {
		return api.Runtime{}, err
	}
	for _, name := range []string{"templates", scratchDir, sparesDir} {
		if err := os.MkdirAll(filepath.Join(r.config.Dir, name), 0o700); err != nil {
			return api.Runtime{}, err
		}
	}
	build, err := r.loadPrograms()
	if err != nil {
		return api.Runtime{}, err
	}
	info, err := r.findHost(ctx, build)
	if err != nil {
		return info, errors.Join(err, r.launcher.Close())
	}
	r.templates = newTemplates(r, build)
	return info, nil
}

// clear ends the VMMs that an earlier process left in a folder, and deletes their files.
func (r *Runtime) clear(name string) error {
	dir := filepath.Join(r.config.Dir, name)
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if err := vmm.Evict(filepath.Join(dir, entry.Name())); err != nil {
			return err
		}
	}
	return os.RemoveAll(dir)
}

// loadPrograms finds QEMU, the kernel and the agent. It returns a name for the
// three together, so that what was learnt with other versions is not reused.
func (r *Runtime) loadPrograms() (build string, err error) {
	if r.qemu, err = assets.Program(assets.QEMU); err != nil {
		return "", err
	}
	if r.qemu, err = filepath.EvalSymlinks(r.qemu); err != nil {
		return "", err
	}
	if r.kernel, err = kernel.Find(r.config.Kernel); err != nil {
		return "", err
	}
	agent, err := os.ReadFile(r.config.Agent)
	if err != nil {
		return "", fmt.Errorf("the guest agent: %w", err)
	}
	if r.initramfs, err = r.kernel.Initramfs(agent); err != nil {
		return "", err
	}
	hash := sha256.New()
	hash.Write(r.initramfs)
	for _, path := range []string{r.qemu, r.kernel.Image} {
		info, err := os.Stat(path)
		if err != nil {
			return "", err
		}
		fmt.Fprintln(hash, path, info.Size(), info.ModTime().UnixNano())
	}
	r.launcher, err = os.Open(r.config.Agent)
	return fmt.Sprintf("%.6x", hash.Sum(nil)), err
}

// ShareMemory implements driver.Runtime.
func (*Runtime) ShareMemory(from, to driver.Folder) error { return memory.Share(from.Dir, to.Dir) }

// SyncMemory implements driver.Runtime.
func (*Runtime) SyncMemory(f driver.Folder) error { return memory.Sync(f.Dir) }

// DeleteMemory implements driver.Runtime.
func (*Runtime) DeleteMemory(f driver.Folder) error { return memory.Delete(f.Dir) }

// MemorySize implements driver.Runtime.
func (*Runtime) MemorySize(f driver.Folder) api.Size { return api.Size(memory.Size(f.Dir)) }

// Close implements driver.Runtime.
func (r *Runtime) Close() error {
	if r.templates == nil {
		return nil
	}
	r.templates.close()
	return r.launcher.Close()
}
