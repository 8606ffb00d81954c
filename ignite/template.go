package ignite

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/rouse-vm/rouse/guest/channel"
	"github.com/rouse-vm/rouse/ignite/memory"
	"github.com/rouse-vm/rouse/ignite/vmm"
	"github.com/rouse-vm/rouse/internal/driver"
)

const (
	// bootTime bounds a kernel's boot. Emulated on an idle core, it takes 2 s.
	bootTime = 2 * time.Minute
	// maxTemplates is how many of the most recently used templates are kept.
	maxTemplates = 16
)

// templates keeps a booted guest for each image and size. It has its image
// mounted, and has seen no disk, identity, command or secret. Sandboxes hold
// their own links to its files, so it can be deleted at any time.
type templates struct {
	runtime *Runtime
	build   string
	ctx     context.Context // ends the boots, which belong to no one caller
	cancel  context.CancelFunc
	boots   singleflight.Group

	// files is held to read the folder, and exclusively to delete from it.
	files sync.RWMutex
	// booting is read-locked by each boot, so that close can wait for them.
	booting sync.RWMutex
}

func newTemplates(r *Runtime, build string) *templates {
	ctx, cancel := context.WithCancel(context.Background())
	t := &templates{runtime: r, build: build, ctx: ctx, cancel: cancel}
	t.prune()
	return t
}

func (t *templates) dir() string { return filepath.Join(t.runtime.config.Dir, "templates") }

func (t *templates) path(o origin) string {
	name := sha256.Sum256(fmt.Appendln(nil, o.Hardware, o.ImageDigest))
	return filepath.Join(t.dir(), fmt.Sprintf("%s-%.10x", t.build, name))
}

// share gives a folder the memory image of a template, booting it if need be.
func (t *templates) share(ctx context.Context, o origin, to driver.Folder) error {
	path := t.path(o)
	link := func() error {
		t.files.RLock()
		defer t.files.RUnlock()
		_ = os.Chtimes(path, time.Time{}, time.Now())
		return memory.Share(path, to.Dir)
	}
	if link() == nil {
		return nil
	}
	// It is missing, or damaged, or has as many links as the file system allows.
	booted := t.boots.DoChan(path, func() (any, error) {
		if link() == nil {
			return nil, nil
		}
		return nil, t.boot(o)
	})
	select {
	case result := <-booted:
		if result.Err != nil {
			return result.Err
		}
		return link()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (t *templates) boot(o origin) error {
	t.booting.RLock()
	defer t.booting.RUnlock()
	ctx, cancel := context.WithTimeout(t.ctx, bootTime)
	defer cancel()
	err := t.runtime.boot(ctx, o.ImageDigest, o.Hardware, func(v *vmm.VMM, f driver.Folder) error {
		if err := v.Control.Stop(ctx); err != nil {
			return err
		}
		if err := save(ctx, v, f, o, true); err != nil {
			return err
		}
		// A template appears whole and synced, or not at all.
		whole := f.Path("template")
		if err := errors.Join(os.Mkdir(whole, 0o700), memory.Share(f.Dir, whole), memory.Sync(whole)); err != nil {
			return err
		}
		t.discard(o)
		return os.Rename(whole, t.path(o))
	})
	t.prune()
	return err
}

func (t *templates) discard(o origin) {
	t.files.Lock()
	defer t.files.Unlock()
	_ = os.RemoveAll(t.path(o))
}

// prune deletes the templates of other builds, and the least recently used.
func (t *templates) prune() {
	t.files.Lock()
	defer t.files.Unlock()
	entries, _ := os.ReadDir(t.dir())
	var current []fs.FileInfo
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && strings.HasPrefix(entry.Name(), t.build) {
			current = append(current, info)
		} else {
			_ = os.RemoveAll(filepath.Join(t.dir(), entry.Name()))
		}
	}
	slices.SortFunc(current, func(a, b fs.FileInfo) int { return b.ModTime().Compare(a.ModTime()) })
	for _, info := range current[min(len(current), maxTemplates):] {
		_ = os.RemoveAll(filepath.Join(t.dir(), info.Name()))
	}
}

func (t *templates) close() {
	t.cancel()
	t.booting.Lock()
	defer t.booting.Unlock()
}

// boot starts a kernel in a scratch folder, and calls use once its agent is up.
func (r *Runtime) boot(ctx context.Context, digest string, hardware vmm.Hardware, use func(*vmm.VMM, driver.Folder) error) error {
	dir, err := os.MkdirTemp(filepath.Join(r.config.Dir, scratchDir), "boot-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	f := driver.Folder{Dir: dir, Runtime: Name}
	if err := errors.Join(driver.FormatDisk(ctx, f.Disk()), memory.NewBase(dir, hardware.RAM())); err != nil {
		return err
	}
	config, err := r.configure(f, origin{Hardware: hardware, ImageDigest: digest})
	if err != nil {
		return err
	}
	config.Boot = &vmm.Boot{Kernel: r.kernel.Image, Initramfs: r.initramfs, Args: hardware.KernelArgs(r.host.TSCKHz)}
	v, err := vmm.Spawn(ctx, config)
	if err != nil {
		return err
	}
	defer v.Close()
	if err := v.Control.Continue(ctx); err != nil {
		return err
	}
	// The agent is up when it can end an epoch.
	up := make(chan error, 1)
	go func() { up <- channel.Connect(v.Pipe, true).Detach(ctx) }()
	select {
	case err = <-up:
	case <-v.Control.Halted():
		err = halted(v)
	}
	if err != nil {
		return fmt.Errorf("the guest did not boot: %w", err)
	}
	return use(v, f)
}
