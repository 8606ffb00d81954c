package controller

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/controller/history"
	"github.com/rouse-vm/rouse/controller/spec"
	"github.com/rouse-vm/rouse/guest"
	"github.com/rouse-vm/rouse/guest/protocol"
)

// fillLimit is how long an upgrade, or a restore to another runtime, may copy files.
const fillLimit = time.Hour

// swap is an upgrade or a rollback. Either shuts the sandbox down, fills a new
// disk, and boots that. Only then does the record change, and the old disk becomes
// a snapshot. So a failure or a crash at any point leaves the old disk in place.
type swap struct {
	imageName string
	image     pinnedImage
	// fill makes the new disk. The sandbox is shut down.
	fill func(ctx context.Context, op *operation, from, to *record) error
	// release is called at the end.
	release  func()
	rollback bool
}

// Upgrade moves a sandbox to another image and carries some paths over, or moves it back.
func (c *Controller) Upgrade(ctx context.Context, ref string, request api.UpgradeRequest, key string) (api.Operation, error) {
	if err := spec.CheckUpgrade(request); err != nil {
		return api.Operation{}, err
	}
	return c.acceptOn(ctx, ref, history.NewCall(key, api.OperationUpgrade, ref, request), func(sb *sandbox) (string, error) {
		plan, err := c.planSwap(&sb.rec, request)
		if err != nil {
			return "", err
		}
		if err = c.checkSnapshot(&sb.rec, ""); err == nil {
			err = c.ledger.Reserve(sb.id, sb.rec.Spec.Size())
		}
		if err != nil {
			plan.release()
			return "", err
		}
		op, r, first := c.operations.beginLocked(sb, api.OperationUpgrade, ""), sb.run, waking
		if sb.nextImage = plan.image.Digest; r != nil {
			first = parking
		}
		_ = op.moveLocked(first)
		c.operations.run(op, func(ctx context.Context, op *operation) error {
			defer plan.release()
			return c.swap(ctx, op, r, plan)
		})
		return op.id, nil
	})
}

func (c *Controller) planSwap(rec *record, request api.UpgradeRequest) (swap, error) {
	if !request.Rollback {
		image, err := c.images.Get(request.Image)
		if err == nil {
			err = c.checkSupplied(HandleImage.Of(image.Digest))
		}
		return swap{
			imageName: image.Name, image: pinnedImage{image.Digest, image.Config}, release: func() {},
			fill: func(ctx context.Context, op *operation, from, to *record) error {
				return c.carryOver(ctx, op, from, to, request.Keep)
			},
		}, err
	}
	earlier, release, err := c.snapshots.hold(rec.Rollback)
	if err != nil {
		return swap{}, api.Errorf(api.CodeWrongStatus, "sandbox %s has no upgrade to roll back, or the snapshot from before it was removed", rec.ref())
	}
	return swap{
		imageName: earlier.Image, image: earlier.image(), release: release, rollback: true,
		fill: func(ctx context.Context, _ *operation, _, to *record) error {
			return c.driver.Copy(ctx, earlier.Disk, to.Disk, false)
		},
	}, nil
}

func (c *Controller) swap(ctx context.Context, op *operation, r *run, plan swap) error {
	sb := op.sandbox
	if err := c.shutDownForSwap(ctx, op, r); err != nil {
		return err
	}
	old := sb.record()
	next := old
	next.Disk, next.Spec.Image, next.Image = Key(spec.NewDiskID()), plan.imageName, plan.image

	var instance Instance
	err := c.withinBounds(ctx, func(ctx context.Context) error { return plan.fill(ctx, op, &old, &next) })
	if err == nil {
		instance, _, err = c.machines.start(ctx, sb, &next)
	}
	if err == nil {
		if err = c.commitSwap(ctx, op, &old, &next, plan.rollback); err != nil {
			// The commit is tried again, and the record in memory already names the new disk.
			return op.fail(abandon(instance, err), api.CodeInternal)
		}
		sb.mu.Lock()
		defer sb.mu.Unlock()
		c.machines.serveLocked(sb, instance)
		return op.settleLocked(running)
	}
	op.state.Kept = nil
	problem := problemOf(errors.Join(fmt.Errorf("the sandbox stays on image %s: %w", old.Spec.Image, err), c.driver.Remove(next.Disk)), api.CodeBootFailed)
	sb.warn(problem.Detail)
	sb.edit(func(rec *record) { rec.Halting, sb.nextImage = false, "" })
	if r == nil {
		_ = op.settle(parked)
	} else if c.wake(ctx, op) == nil {
		op.state.Wake = ""
	}
	return problem
}

// withinBounds limits the making of one disk from another's files, whose number and size a guest chose.
func (c *Controller) withinBounds(ctx context.Context, fill func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, fillLimit)
	defer cancel()
	err := c.space.Spend(ctx, fill)
	if err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return api.Errorf(api.CodeTimeout, "the files were not copied within %s", api.Duration(fillLimit))
	}
	return err
}

// shutDownForSwap leaves the sandbox WAKING, with a disk and nothing else.
// Processes in a memory image are resumed first, so that they can write out what they hold.
func (c *Controller) shutDownForSwap(ctx context.Context, op *operation, r *run) error {
	sb := op.sandbox
	if r != nil {
		if err := c.cycle(ctx, op, r); err != nil {
			return err
		}
	}
	rec := sb.record()
	if _, err := c.driver.Stat(rec.Disk); err != nil {
		return c.failWake(op, err)
	}
	c.machines.markHalting(ctx, sb)
	if !rec.HasMemory {
		return nil
	}
	instance, _, err := c.machines.power(ctx, &rec)
	if err == nil {
		if _, err = resume(ctx, instance.Guest(), &rec); err == nil {
			err = c.machines.halt(ctx, sb, instance)
		} else {
			err = abandon(instance, err)
		}
	}
	if err != nil {
		sb.edit(func(rec *record) { rec.Halting = false })
		return c.failWake(op, err)
	}
	sb.edit(func(rec *record) { rec.HasMemory = false })
	return nil
}

func (c *Controller) commitSwap(ctx context.Context, op *operation, old, next *record, rollback bool) error {
	sb, prefix := op.sandbox, "before-upgrade"
	if rollback {
		prefix = "before-rollback"
	}
	before := draftOwnSnapshot(old, prefix)
	before.Disk = old.Disk
	c.measure(&before)
	op.state.Wake = api.DepthCold
	c.db.Together(func() {
		c.listSnapshot(op, before)
		sb.edit(func(rec *record) {
			rec.Disk, rec.Spec.Image, rec.Image, sb.nextImage = next.Disk, next.Spec.Image, next.Image, ""
			rec.Halting, rec.Reason, rec.LastWake, rec.Rollback = false, "", api.DepthCold, before.ID
			if rollback {
				rec.Rollback = ""
			}
			sb.wakes++
		})
		sb.tell(api.Event{Kind: api.EventUpdated, Message: fmt.Sprintf("moved from image %s to %s", old.Spec.Image, next.Spec.Image)})
	})
	// No request may write to a disk that a crash would take for an orphan.
	return c.db.Flush(ctx)
}

// carryOver makes an empty disk and copies the kept paths to it.
func (c *Controller) carryOver(ctx context.Context, op *operation, from, to *record, named []string) error {
	paths := spec.KeptPaths(named, from.Image.Config, to.Image.Config)
	if err := c.driver.Create(ctx, to.Disk, to.Runtime); err != nil || len(paths) == 0 {
		return err
	}
	return c.transfer(ctx, "the kept paths", from, to, func(g *guest.Client, w io.Writer) error {
		op.state.Kept = existing(ctx, g, paths)
		for _, path := range paths {
			// It may have been mistyped. What was meant is still in the snapshot.
			if len(named) > 0 && !slices.Contains(op.state.Kept, path) {
				op.sandbox.warn(fmt.Sprintf("%q was to be kept, but the sandbox has no such path", path))
			}
		}
		return g.ExportPaths(ctx, paths, w)
	})
}

// transfer imports into one disk what is exported from another. That passes through a
// file, so that the two guests never need memory at the same time.
func (c *Controller) transfer(ctx context.Context, what string, from, to *record, export func(*guest.Client, io.Writer) error) error {
	file, err := c.scratchFile()
	if err != nil {
		return err
	}
	defer file.Close()
	if err := c.machines.withDisk(ctx, from, func(g *guest.Client) error { return export(g, file) }); err != nil {
		return fmt.Errorf("read %s: %w", what, err)
	}
	if err := c.unpack(ctx, to, file); err != nil {
		return fmt.Errorf("write %s: %w", what, err)
	}
	return nil
}

// existing leaves out the paths that a guest does not have.
func existing(ctx context.Context, g *guest.Client, paths []string) []string {
	return slices.DeleteFunc(slices.Clone(paths), func(path string) bool {
		_, err := g.Stat(ctx, protocol.Stat{Path: protocol.Path(path)})
		refusal, ok := errors.AsType[*protocol.Error](err)
		return ok && refusal.Fault == protocol.FaultNotFound
	})
}
