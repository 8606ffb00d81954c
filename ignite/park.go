package ignite

import (
	"context"
	"errors"
	"time"

	"github.com/rouse-vm/rouse/controller"
	"github.com/rouse-vm/rouse/ignite/memory"
	"github.com/rouse-vm/rouse/internal/durable"
	"github.com/rouse-vm/rouse/internal/sparse"
)

// detachTime is how long a guest has to end its channel cleanly. One that does
// not is parked all the same.
const detachTime = 3 * time.Second

var errEnded = errors.New("the sandbox's VMM has ended")

func (i *instance) Park(ctx context.Context) error {
	i.busy.Lock()
	defer i.busy.Unlock()
	if i.ended() {
		return errEnded
	}
	clean := i.detach(ctx)
	if err := i.saveDurably(ctx, clean); err != nil {
		if cause := i.carryOn(ctx, clean); cause != nil {
			_ = i.endLocked(errors.Join(err, cause))
		}
		return err
	}
	if clean {
		i.driver.warm.put(paused{i.key, i.vmm, i.origin, clean})
	} else {
		i.vmm.Close()
	}
	i.finish(nil)
	return nil
}

// detach ends the guest's connections and the epoch, and reports whether the pipe is still open and clean.
func (i *instance) detach(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, detachTime)
	defer cancel()
	e := i.epoch.Load()
	if i.origin.Hardware.NIC {
		// Its programs would otherwise wake to wait on peers that are long gone.
		_ = e.client.HangUp(ctx)
	}
	e.leaving.Store(true)
	return e.host.Detach(ctx) == nil
}

func (i *instance) pause(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, stepTime)
	defer cancel()
	return i.vmm.Control.Stop(ctx)
}

func (i *instance) saveDurably(ctx context.Context, clean bool) error {
	if err := i.pause(ctx); err != nil {
		return err
	}
	if err := save(ctx, i.vmm, i.folder, i.origin, clean); err != nil {
		return err
	}
	if err := errors.Join(memory.Sync(string(i.folder)), durable.SyncDir(i.folder.disk())); err != nil {
		return err
	}
	return i.folder.setMark(markParked)
}

// carryOn returns to running after a park has failed.
func (i *instance) carryOn(ctx context.Context, clean bool) error {
	if err := i.folder.setMark(markRunning); err != nil {
		return err
	}
	if !clean {
		if err := i.vmm.Redial(context.WithoutCancel(ctx)); err != nil {
			return err
		}
	}
	i.connect(clean)
	return i.proceed(ctx)
}

func (i *instance) Capture(ctx context.Context, to controller.Key, withMemory bool, captured func()) error {
	i.busy.Lock()
	defer i.busy.Unlock()
	if i.ended() {
		return errEnded
	}
	// The new state is synced after the guest has gone on.
	return i.driver.build(to, func(f folder) (bool, error) {
		err := i.pause(ctx)
		if err == nil {
			err = i.copyPaused(ctx, f, withMemory)
		}
		if cause := i.proceed(ctx); cause != nil {
			_ = i.endLocked(cause)
			return false, cause
		}
		if err == nil {
			captured()
		}
		return withMemory, err
	})
}

func (i *instance) copyPaused(ctx context.Context, to folder, withMemory bool) error {
	if err := sparse.Copy(ctx, i.folder.disk(), to.disk()); err != nil || !withMemory {
		return err
	}
	// Saving to our own folder first lets later saves share what this one wrote.
	if err := save(ctx, i.vmm, i.folder, i.origin, false); err != nil {
		return err
	}
	return memory.Share(string(i.folder), string(to))
}
