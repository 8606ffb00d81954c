package ignite

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/rouse-vm/rouse/controller"
	"github.com/rouse-vm/rouse/ignite/vmm"
	"github.com/rouse-vm/rouse/internal/driver"
)

// spare implements driver.Spare.
type spare struct {
	runtime *Runtime
	folder  driver.Folder
	origin  origin
	vmm     *vmm.Spare
}

var _ driver.Preparer = (*Runtime)(nil)

// Prepare implements driver.Preparer.
func (r *Runtime) Prepare(ctx context.Context, shape controller.Machine, yield func() error) (driver.Spare, error) {
	dir, err := os.MkdirTemp(filepath.Join(r.config.Dir, sparesDir), "")
	if err != nil {
		return nil, err
	}
	s := &spare{runtime: r, folder: driver.Folder{Dir: dir, Runtime: Name}, origin: r.originOf(shape)}
	if err := s.prepare(ctx, yield); err != nil {
		if s.Close(); s.vmm != nil && s.vmm.Complaint() != "" {
			err = fmt.Errorf("%w: %s", err, s.vmm.Complaint())
		}
		return nil, err
	}
	return s, nil
}

func (s *spare) prepare(ctx context.Context, yield func() error) error {
	if err := s.spawn(ctx); err != nil {
		return err
	}
	if !s.origin.Hardware.KVM {
		if err := rehearse(ctx, s.vmm.VMM, yield); err != nil {
			return err
		}
		if err := yield(); err != nil {
			return err
		}
		ctx, cancel := context.WithTimeout(ctx, driver.StepTime)
		defer cancel()
		if err := s.vmm.KeepTranslations(ctx); err != nil {
			return err
		}
	}
	return s.vmm.Shed()
}

// spawn starts the VMM on a template, which it loads only if there is to be a rehearsal.
func (s *spare) spawn(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, bootTime)
	defer cancel()
	r, f := s.runtime, s.folder
	config, err := r.configure(f, s.origin)
	if err != nil {
		// Its image has been removed since the start that asked for it.
		return driver.ErrNoSpare
	}
	if err := errors.Join(r.templates.share(ctx, s.origin, f), driver.FormatDisk(ctx, f.Disk())); err != nil {
		return err
	}
	delta, template, err := r.openImage(f, s.origin)
	if err != nil {
		return err
	}
	defer delta.Close()
	if err := delta.Check(); err != nil {
		return err
	}
	if !s.origin.Hardware.KVM {
		config.Devices = template.Devices
	}
	if s.vmm, err = vmm.SpawnSpare(ctx, config); err != nil || s.origin.Hardware.KVM {
		return err
	}
	return s.vmm.Load(ctx, delta)
}

func (s *spare) Boot(ctx context.Context, f driver.Folder, machine controller.Machine) (driver.Paused, error) {
	if err := s.runtime.templates.share(ctx, s.origin, f); err != nil {
		s.Close()
		return driver.Paused{}, err
	}
	return s.Load(ctx, f, machine)
}

func (s *spare) Load(ctx context.Context, f driver.Folder, _ controller.Machine) (driver.Paused, error) {
	defer func() { go os.RemoveAll(s.folder.Dir) }()
	delta, image, err := s.runtime.openImage(f, s.origin)
	if err != nil {
		s.vmm.Close()
		return driver.Paused{}, driver.ErrNoSpare
	}
	defer delta.Close()
	if image.Hardware != s.origin.Hardware || delta.Check() != nil {
		s.vmm.Close()
		return driver.Paused{}, driver.ErrNoSpare
	}
	v, err := s.vmm.TakeOn(ctx, f.Dir, f.Disk(), delta, image.Devices)
	if err != nil {
		return driver.Paused{}, err
	}
	return paused(v, f, image)
}

func (s *spare) Close() {
	if s.vmm != nil {
		s.vmm.Close()
	}
	_ = os.RemoveAll(s.folder.Dir)
}
