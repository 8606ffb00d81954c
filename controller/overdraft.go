package controller

import (
	"context"
	"fmt"
	"time"

	"github.com/rouse-vm/rouse/api"
)

// Disks are sparse, so guests can write more than the host has. While less than the reserve is
// free, one that takes much of what is left is parked, and sleeps until the reserve is back.
const (
	overdraftInterval = 100 * time.Millisecond
	// A guest may grow by this part of what is free, and always by minOverdraft.
	overdraftPart = 8
	minOverdraft  = 16 * api.MiB
	// overdraftFreeze is all the time that it then has to stop writing by itself.
	overdraftFreeze = 3 * time.Second

	overdrawn = "it kept writing while the server's disk was nearly full"
)

// watchOverdrafts runs until the controller stops serving.
func (c *Controller) watchOverdrafts() {
	if c.space.Size == 0 {
		return
	}
	// usedBefore has each disk's size from when the reserve was breached.
	usedBefore, low := map[Key]api.Size{}, false
	c.every(overdraftInterval, func() {
		free, err := c.space.Free()
		if err != nil || free >= c.space.Size {
			clear(usedBefore)
			low = false
			return
		}
		if !low {
			c.log.Warn("the disk is nearly full, so nothing new is stored: remove sandboxes, snapshots or images", "free", free, "reserve", c.space.Size)
			low = true
		}
		for _, sb := range c.sandboxes.all() {
			sb.mu.Lock()
			r, disk := sb.run, sb.rec.Disk
			sb.mu.Unlock()
			if r == nil {
				continue
			}
			stored, err := c.driver.Stat(disk)
			if before, known := usedBefore[disk]; err == nil && !known {
				usedBefore[disk] = stored.DiskUsed
			} else if stored.DiskUsed-before > max(free/overdraftPart, minOverdraft) {
				c.parkOverdrawn(sb, r)
			}
		}
	})
}

// parkOverdrawn waits for no hook and no work in flight, since the guest writes meanwhile.
// If its memory does not fit either, it is stopped without.
func (c *Controller) parkOverdrawn(sb *sandbox, r *run) {
	sb.mu.Lock()
	defer sb.mu.Unlock()
	if sb.op != nil || sb.run != r || c.serving.Err() != nil {
		return
	}
	op := c.operations.beginLocked(sb, api.OperationPark, overdrawn)
	_ = op.moveLocked(parking)
	c.operations.run(op, func(ctx context.Context, op *operation) error {
		limited, cancel := context.WithTimeout(ctx, overdraftFreeze)
		defer cancel()
		_ = r.instance.Guest().Freeze(limited)
		err := c.space.Draw(ctx, r.instance.Park)
		if err != nil {
			sb.warn(fmt.Sprintf("its processes were ended, since its memory could not be saved: %v", err))
			if err := r.instance.Stop(); err != nil {
				return op.fail(err, api.CodeInternal)
			}
			sb.endProcesses()
		}
		sb.edit(func(rec *record) { rec.Reason = overdrawn })
		return settleParked(op, err == nil)
	})
}

// checkOverdraftLocked says why a sandbox that was parked for its writes must sleep on.
func (sb *sandbox) checkOverdraftLocked() error {
	if sb.rec.Reason == overdrawn && sb.space.Check() != nil {
		return api.Errorf(api.CodeDiskFull, "sandbox %s stays parked until the server has more free disk space: %s", sb.rec.ref(), overdrawn)
	}
	return nil
}
