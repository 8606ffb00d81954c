package gvisor

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/controller"
	"github.com/rouse-vm/rouse/guest"
	"github.com/rouse-vm/rouse/gvisor/keeper"
	"github.com/rouse-vm/rouse/internal/driver"
	"github.com/rouse-vm/rouse/internal/driver/process"
)

// writeTime bounds the writing of all of a guest's memory or disk, at a slow disk's pace.
const writeTime = 15 * time.Minute

// vm implements driver.VM. Its process is the keeper, which takes all the others with it.
type vm struct {
	*process.Process
	live
	folder driver.Folder
	pipe   pipe
	closed sync.Once
}

// pipe is the host's ends of the channel's two named pipes.
type pipe struct{ in, out *os.File }

func (p pipe) Read(b []byte) (int, error)  { return p.out.Read(b) }
func (p pipe) Write(b []byte) (int, error) { return p.in.Write(b) }
func (p pipe) Close() error                { return errors.Join(p.in.Close(), p.out.Close()) }

func (v *vm) Pipe() io.ReadWriteCloser { return v.pipe }

func (v *vm) Redial(context.Context) error {
	in, inErr := os.OpenFile(v.folder.Path(keeper.ToGuest), os.O_WRONLY|syscall.O_NONBLOCK, 0)
	out, outErr := os.OpenFile(v.folder.Path(keeper.FromGuest), os.O_RDONLY|syscall.O_NONBLOCK, 0)
	v.pipe = pipe{in, out}
	return errors.Join(inErr, outErr)
}

func (v *vm) NIC() string {
	if !v.Origin.NIC {
		return ""
	}
	return v.folder.Path(nicSocket)
}

// begin has the keeper start its guest.
func (v *vm) begin(ctx context.Context, order keeper.Order) error {
	if err := v.order(ctx, order, driver.StepTime); err != nil {
		return err
	}
	return v.Redial(ctx)
}

func (v *vm) order(ctx context.Context, order keeper.Order, limit time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	err := order.Send(ctx, v.folder.Path(controlSocket))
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
		return err
	}
	return describe(v.folder, v.Origin, clean)
}

// Halted is Exited, since nothing is left of a guest that has ended.
func (v *vm) Halted() <-chan struct{} { return v.Exited() }

func (v *vm) Cause() error {
	if v.Cgroup.RanOutOfMemory() {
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
		keeper.AwaitDisk(v.folder.Disk())
		_ = v.Cgroup.Remove()
	})
}

func (v *vm) Release() { _ = v.pipe.Close() }
