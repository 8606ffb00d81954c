// Package ignite turns an OCI image and a kernel into a microVM, on QEMU's
// microvm machine. It is the controller's Driver for hosts with or without KVM.
//
// Its folder holds:
//
//	format        the version of this layout
//	blank.raw     an empty writable disk, to copy
//	accelerator   what the KVM probe found
//	states/KEY/   a disk, a memory image, and the sockets of a VMM that runs them
//	templates/    guests booted once per image and size, which cold starts resume
//	scratch/      guests that are booting to become templates
package ignite

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"sync"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/controller"
	"github.com/rouse-vm/rouse/ignite/image"
	"github.com/rouse-vm/rouse/ignite/kernel"
	"github.com/rouse-vm/rouse/internal/assets"
	"github.com/rouse-vm/rouse/internal/durable"
)

const format = "1\n"

// Config configures a Driver.
type Config struct {
	// Dir is the driver's own folder.
	Dir string
	// Agent is the path of rouse-guest.
	Agent string
	// Kernel is a kernel file or an unpacked kernel package. By default it is the
	// one that set-up unpacked.
	Kernel string
	// Accelerator is KVM or Emulated. Anything else means KVM where it works.
	Accelerator string
	// WarmCache is how much memory paused VMMs may hold. Zero keeps none.
	WarmCache api.Size
	Images    *image.Store
	Logger    *slog.Logger
}

// Driver implements controller.Driver.
type Driver struct {
	dir       string
	log       *slog.Logger
	images    *image.Store
	qemu      string
	launcher  *os.File
	kernel    kernel.Kernel
	initramfs []byte
	host      host
	runtime   api.Runtime
	templates *templates
	warm      *warmCache

	mu      sync.Mutex
	running map[controller.Key]*instance
}

var _ controller.Driver = (*Driver)(nil)

// New opens the driver's folder and finds out whether KVM works.
func New(ctx context.Context, config Config) (*Driver, error) {
	d := &Driver{
		dir: config.Dir, log: config.Logger, images: config.Images,
		warm: newWarmCache(config.WarmCache), running: map[controller.Key]*instance{},
	}
	if d.log == nil {
		d.log = slog.New(slog.DiscardHandler)
	}
	if config.Kernel == "" {
		config.Kernel = assets.Kernel()
	}
	if err := d.openFolder(ctx); err != nil {
		return nil, err
	}
	build, err := d.loadPrograms(config)
	if err != nil {
		return nil, err
	}
	if err := d.findHost(ctx, build, config.Accelerator); err != nil {
		return nil, errors.Join(err, d.launcher.Close())
	}
	d.templates = newTemplates(d, build)
	return d, nil
}

func (d *Driver) openFolder(ctx context.Context) error {
	path := filepath.Join(d.dir, "format")
	stored, err := os.ReadFile(path)
	isNew := errors.Is(err, fs.ErrNotExist)
	if err != nil && !isNew {
		return err
	}
	if !isNew && string(stored) != format {
		return fmt.Errorf("%s has format %q, from a newer Rouse; this one reads %q", d.dir, stored, format)
	}
	if err := d.clearScratch(); err != nil {
		return err
	}
	for _, name := range []string{"states", "templates", "scratch"} {
		if err := os.MkdirAll(filepath.Join(d.dir, name), 0o700); err != nil {
			return err
		}
	}
	if isNew {
		if err := errors.Join(durable.WriteFile(path, []byte(format), 0o600), durable.SyncDir(filepath.Dir(d.dir))); err != nil {
			return err
		}
	}
	return d.makeBlankDisk(ctx)
}

// loadPrograms finds QEMU, the kernel and the agent. It returns a name for the
// three together, so that what was learnt with other versions is not reused.
func (d *Driver) loadPrograms(config Config) (build string, err error) {
	if d.qemu, err = assets.Program(assets.QEMU); err != nil {
		return "", err
	}
	if d.qemu, err = filepath.EvalSymlinks(d.qemu); err != nil {
		return "", err
	}
	if d.kernel, err = kernel.Find(config.Kernel); err != nil {
		return "", err
	}
	agent, err := os.ReadFile(config.Agent)
	if err != nil {
		return "", fmt.Errorf("the guest agent: %w", err)
	}
	if d.initramfs, err = d.kernel.Initramfs(agent); err != nil {
		return "", err
	}
	hash := sha256.New()
	hash.Write(d.initramfs)
	for _, path := range []string{d.qemu, d.kernel.Image} {
		info, err := os.Stat(path)
		if err != nil {
			return "", err
		}
		fmt.Fprintln(hash, path, info.Size(), info.ModTime().UnixNano())
	}
	d.launcher, err = os.Open(config.Agent)
	return fmt.Sprintf("%.6x", hash.Sum(nil)), err
}

// Runtime implements controller.Driver.
func (d *Driver) Runtime() api.Runtime { return d.runtime }

// MakeRoom implements controller.Driver.
func (d *Driver) MakeRoom(keep api.Size) { d.warm.shrink(keep) }

// Close implements controller.Driver.
func (d *Driver) Close() error {
	d.templates.close()
	d.warm.close()
	return d.launcher.Close()
}

func (d *Driver) instance(key controller.Key) *instance {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.running[key]
}
