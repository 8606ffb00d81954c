package driver

import (
	"context"
	"errors"
	"time"

	"github.com/rouse-vm/rouse/internal/durable"
)

// StepTime bounds one command to a VM. Pausing waits for the disk's writes.
const StepTime = 60 * time.Second

// detachTime is how long a guest has to end its channel cleanly. One that does
// not is parked all the same.
const detachTime = 3 * time.Second

var errEnded = errors.New("the sandbox's VM has ended")

func (i *instance) Park(ctx context.Context) error {
	i.busy.Lock()
	defer i.busy.Unlock()
	if i.ended() {
		return errEnded
	}
	clean := i.detach(ctx)
	if err := i.saveDurably(ctx, clean); err != nil {
		if cause := i.carryOn(ctx, clean); cause != nil {
			_ = i.endLocked(i.explain(errors.Join(err, cause)))
		}
		return err
	}
	if clean && i.shrink(ctx) == nil {
		i.driver.warm.put(paused{Paused{VM: i.vm, Clean: true}, i.state})
	} else {
		i.vm.Close()
	}
	i.finish(nil)
	return nil
}

func (i *instance) shrink(ctx context.Context) error {
	vm, ok := i.vm.(Shrinker)
	if !ok || !i.driver.warm.isOn() {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, StepTime)
	defer cancel()
	return vm.Shrink(ctx)
}

// explain gives the death of a VM as the cause, if that is why a command to it has failed.
func (i *instance) explain(err error) error {
	select {
	case <-i.vm.Exited():
		return i.vm.Cause()
	case <-time.After(time.Second):
		return err
	}
}

// detach ends the guest's connections and the epoch, and reports whether the pipe is still open and clean.
func (i *instance) detach(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, detachTime)
	defer cancel()
	e := i.epoch.Load()
	if i.vm.NIC() != "" {
		// Its programs would otherwise wake to wait on peers that are long gone.
		_ = i.vm.HangUp(ctx, e.client)
	}
	e.leaving.Store(true)
	return e.host.Detach(ctx) == nil
}

func (i *instance) pause(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, StepTime)
	defer cancel()
	return i.vm.Pause(ctx)
}

func (i *instance) saveDurably(ctx context.Context, clean bool) error {
	if err := i.pause(ctx); err != nil {
		return err
	}
	if err := i.vm.Save(ctx, clean); err != nil {
		return err
	}
	if err := i.vm.Settle(ctx); err != nil {
		return err
	}
	if err := errors.Join(i.state.runtime.SyncMemory(i.state.Folder), durable.SyncDir(i.state.Disk())); err != nil {
		return err
	}
	return i.state.setMark(markParked)
}

// carryOn returns to running after a park has failed.
func (i *instance) carryOn(ctx context.Context, clean bool) error {
	if err := i.state.setMark(markRunning); err != nil {
		return err
	}
	if !clean {
		if err := i.vm.Redial(context.WithoutCancel(ctx)); err != nil {
			return err
		}
	}
	i.connect(clean)
	return i.proceed(ctx)
}
