package controller

import (
	"context"

	"github.com/rouse-vm/rouse/api"
)

// aheadFrom is the use of a disk above which copying it would be most of a capture's pause.
const aheadFrom = 16 * api.MiB

// copyAhead copies a large disk before a capture, and lets requests through meanwhile.
// If that fails, the capture copies it all, or finds the fault itself.
func copyAhead(ctx context.Context, sb *sandbox, r *run) (discard func()) {
	discard = func() {}
	if stored, err := sb.driver.Stat(sb.record().Disk); err != nil || stored.DiskUsed < aheadFrom {
		return discard
	}
	sb.mu.Lock()
	wasOpen := sb.open
	sb.openLocked()
	sb.mu.Unlock()
	if syncDisk(ctx, r.instance.Guest()) == nil {
		_ = sb.space.Spend(ctx, func(ctx context.Context) (err error) {
			discard, err = r.instance.CopyAhead(ctx)
			return err
		})
	}
	sb.mu.Lock()
	defer sb.mu.Unlock()
	sb.open = sb.open && wasOpen
	return discard
}
