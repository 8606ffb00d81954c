package gvisor

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/controller"
	"github.com/rouse-vm/rouse/guest"
	"github.com/rouse-vm/rouse/gvisor/keeper"
	"github.com/rouse-vm/rouse/internal/driver"
	"github.com/rouse-vm/rouse/internal/driver/process"
)

// writeTime bounds the writing or checking of all of a guest's memory or disk, at a slow disk's pace.
const writeTime = 15 * time.Minute

// vm implements driver.VM. Its process is the keeper, which takes all the others with it.
type vm struct {
	*process.Process
	live
	folder  driver.Folder // none while it is a spare
	channel keeper.Channel
	closed  sync.Once
}

func (v *vm) Pipe() io.ReadWriteCloser { return v.channel }

func (v *vm) Redial(ctx context.Context) (err error) {
	ctx, cancel := context.WithTimeout(ctx, driver.StepTime)
	defer cancel()
	v.channel, err = keeper.Redial(ctx, v.folder.Path(keeper.ControlSocket))
	return v.explain(ctx, err)
}

func (v *vm) NIC() string {
	if !v.Origin.NIC {
		return ""
	}
	return v.folder.Path(keeper.NICSocket)
}

func (v *vm) order(ctx context.Context, order keeper.Order, limit time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	return v.explain(ctx, order.Send(ctx, v.folder.Path(keeper.ControlSocket)))
}

// explain turns the failure of a request to the keeper into its cause.
func (v *vm) explain(ctx context.Context, err error) error {
	if refusal, refused := errors.AsType[keeper.Refusal](err); refused {
		return errors.New(process.Printable(string(refusal)))
	} else if err == nil || ctx.Err() != nil {
		return err
	}
	// A keeper that gives up closes its socket just before it is seen to be gone.
	select {
	case <-v.Exited():
		return v.Cause()
	case <-time.After(time.Second):
		return err
	}
}

func (v *vm) Ping(ctx context.Context) error  { return v.order(ctx, keeper.Ping, driver.StepTime) }
func (v *vm) Pause(ctx context.Context) error { return v.order(ctx, keeper.Pause, driver.StepTime) }

func (v *vm) Continue(ctx context.Context) error {
	return v.order(ctx, keeper.Continue, driver.StepTime)
}

func (v *vm) HangUp(ctx context.Context, _ *guest.Client) error {
	return v.order(ctx, keeper.HangUp, driver.StepTime)
}

func (v *vm) Settle(ctx context.Context) error { return v.order(ctx, keeper.Settle, writeTime) }

func (v *vm) Save(ctx context.Context, clean bool) error {
	if err := v.order(ctx, keeper.Save, writeTime); err != nil {
		// The space that it has taken may be the last.
		for _, name := range checkpoint {
			_ = os.Remove(v.folder.Path(name))
		}
		return err
	}
	return describe(v.folder, v.Origin, clean)
}

// Halted is Exited, since nothing is left of a guest that has ended.
func (v *vm) Halted() <-chan struct{} { return v.Exited() }

func (v *vm) Cause() error {
	if _, err := os.Stat(v.folder.Path(keeper.KilledFile)); err == nil && v.folder.Dir != "" {
		return fmt.Errorf("it ran out of memory: it has %s", v.Origin.Memory)
	}
	return v.ExitError()
}

func (v *vm) Usage() (controller.Usage, error) {
	cpu, memory, err := v.Cgroup.Usage()
	return controller.Usage{CPUSeconds: cpu, Memory: api.Size(memory)}, err
}

func (v *vm) Close() {
	// A second time, the folder and the cgroup could be another keeper's.
	v.closed.Do(func() {
		v.Kill()
		v.Release()
		if v.folder.Dir != "" {
			keeper.AwaitDisk(v.folder.Disk())
		}
		_ = v.Cgroup.Remove()
	})
}

func (v *vm) Release() { _ = v.channel.Close() }
