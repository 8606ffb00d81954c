package ignite

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/controller"
	"github.com/rouse-vm/rouse/guest"
	"github.com/rouse-vm/rouse/ignite/vmm"
	"github.com/rouse-vm/rouse/internal/driver"
)

// vm implements driver.VM.
type vm struct {
	*vmm.VMM
	folder driver.Folder
	origin origin
}

var _ driver.Shrinker = (*vm)(nil)

func (v *vm) Pipe() io.ReadWriteCloser           { return v.VMM.Pipe }
func (v *vm) Ping(ctx context.Context) error     { return v.Control.Ping(ctx) }
func (v *vm) Continue(ctx context.Context) error { return v.Control.Continue(ctx) }
func (v *vm) Halted() <-chan struct{}            { return v.Control.Halted() }

func (*vm) HangUp(ctx context.Context, agent *guest.Client) error { return agent.HangUp(ctx) }

// Settle has nothing to do, since a pause waits for the disk's writes.
func (*vm) Settle(context.Context) error { return nil }

func (v *vm) Save(ctx context.Context, clean bool) error {
	return save(ctx, v.VMM, v.folder, v.origin, clean)
}

func (v *vm) NIC() string {
	if !v.origin.Hardware.NIC {
		return ""
	}
	return vmm.NICSocket(v.folder.Dir)
}

func (v *vm) Cause() error {
	select {
	case <-v.Halted():
		return halted(v.VMM)
	default:
		return v.ExitError()
	}
}

// halted explains a guest that has powered off, rebooted or panicked.
func halted(v *vmm.VMM) error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	if words := v.LastWords(ctx); words != "" {
		return fmt.Errorf("the guest halted: %s", words)
	}
	return errors.New("the guest halted")
}

func (v *vm) Usage() (controller.Usage, error) {
	cpu, private, err := v.VMM.Usage()
	return controller.Usage{CPUSeconds: cpu, Memory: api.Size(private)}, err
}
