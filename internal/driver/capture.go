package driver

import (
	"context"
	"os"

	"github.com/rouse-vm/rouse/controller"
	"github.com/rouse-vm/rouse/internal/sparse"
)

// draftFile is a copy of the disk that was made while the guest wrote to it.
const draftFile = "disk.draft"

func (i *instance) CopyAhead(ctx context.Context) (discard func(), err error) {
	discard = func() { _ = os.Remove(i.state.Path(draftFile)) }
	return discard, sparse.Copy(ctx, i.state.Disk(), i.state.Path(draftFile))
}

func (i *instance) Capture(ctx context.Context, to controller.Key, withMemory bool, captured func()) error {
	i.busy.Lock()
	defer i.busy.Unlock()
	if i.ended() {
		return errEnded
	}
	// The new state is synced after the guest has gone on.
	return i.driver.stateFor(to, i.state.runtime).build(func(f Folder) (bool, error) {
		err := i.pause(ctx)
		if err == nil {
			err = i.copyPaused(ctx, f, withMemory)
		}
		if cause := i.proceed(ctx); cause != nil {
			_ = i.endLocked(i.explain(cause))
			return false, cause
		}
		if err != nil {
			return false, err
		}
		// Sharing may have to sync. Only another save, which busy keeps out, changes the image.
		if captured(); withMemory {
			err = i.state.runtime.ShareMemory(i.state.Folder, f)
		}
		return withMemory, err
	})
}

func (i *instance) copyPaused(ctx context.Context, to Folder, withMemory bool) error {
	if withMemory {
		// Saving to our own folder first lets later saves share what this one wrote.
		if err := i.vm.Save(ctx, false); err != nil {
			return err
		}
	}
	if err := i.vm.Settle(ctx); err != nil {
		return err
	}
	if os.Rename(i.state.Path(draftFile), to.Disk()) == nil {
		return sparse.Update(ctx, i.state.Disk(), to.Disk())
	}
	return sparse.Copy(ctx, i.state.Disk(), to.Disk())
}
