package controller

import (
	"cmp"
	"context"
	"errors"
	"io"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/controller/history"
	"github.com/rouse-vm/rouse/controller/spec"
	"github.com/rouse-vm/rouse/guest"
)

// Restore starts a new sandbox from a snapshot.
func (c *Controller) Restore(ctx context.Context, snapshotID string, request api.RestoreRequest, key string) (api.Operation, error) {
	return c.accept(ctx, history.NewCall(key, api.OperationRestore, snapshotID, request), func() (string, error) {
		source, release, err := c.snapshots.hold(snapshotID)
		if err != nil {
			return "", err
		}
		withMemory := request.WithMemory && source.HasMemory
		var op *operation
		rec, err := c.draftRestore(&source, request, withMemory)
		from := rec.Runtime
		if rec.Runtime = cmp.Or(request.Runtime, from); err == nil && withMemory && rec.Runtime != from {
			err = api.Invalid("with_memory", "resumes a guest of the %s runtime; only a restore without memory can take another", from)
		}
		if err == nil {
			op, err = c.enrol(rec, api.OperationRestore)
		}
		if err != nil {
			release()
			return "", err
		}
		c.operations.run(op, func(ctx context.Context, op *operation) error {
			err := c.db.Flush(ctx)
			if err == nil && rec.Runtime != from {
				err = c.whileFilling(ctx, op.sandbox, func(ctx context.Context) error { return c.carryAcross(ctx, source.Disk, op.sandbox.record()) })
			} else if err == nil {
				_, err = c.machines.copyStored(ctx, source.Disk, source.ID, Key(op.sandbox.id), withMemory)
			}
			release()
			return c.startCopy(ctx, op, err, false)
		})
		return op.id, nil
	})
}

// carryAcross gives a sandbox the files of a disk that is for another runtime. Guests do
// the reading and the writing, since the host must not trust a disk's blocks.
func (c *Controller) carryAcross(ctx context.Context, disk Key, to record) error {
	if err := c.driver.Create(ctx, to.Disk, to.Runtime); err != nil {
		return err
	}
	// A snapshot's own disk is never run.
	from := to
	from.Disk = Key(spec.NewDiskID())
	err := c.driver.Copy(ctx, disk, from.Disk, false)
	if err == nil {
		err = c.transfer(ctx, "the snapshot's files", &from, &to, func(g *guest.Client, w io.Writer) error { return g.ExportChanges(ctx, w) })
	}
	if err = errors.Join(err, c.driver.Remove(from.Disk)); err != nil {
		return errors.Join(err, c.driver.Remove(to.Disk))
	}
	return nil
}

// draftRestore takes the snapshot's image, and the original's present settings.
func (c *Controller) draftRestore(source *snapshot, request api.RestoreRequest, withMemory bool) (record, error) {
	sb, err := c.sandboxes.find(source.SandboxID)
	if err != nil {
		return record{}, err
	}
	original := sb.record()
	if original.gone() {
		return record{}, errRemoved(&original)
	}
	rec := original.offspring(request.Name)
	rec.Spec.Image, rec.Image = source.Image, source.image()
	rec.Spec.CPUs, rec.Spec.Memory = cmp.Or(request.CPUs, rec.Spec.CPUs), cmp.Or(request.Memory, rec.Spec.Memory)
	switch {
	case rec.Spec.Size() == original.Spec.Size():
	case withMemory:
		err = api.Invalid("with_memory", "resumes a guest of %d vCPU and %s; only a restore without memory can take another size",
			original.Spec.CPUs, original.Spec.Memory)
	default:
		err = cmp.Or(c.limits.CheckSize(rec.Spec.Size()), c.checkPolicy(&rec.Spec))
	}
	return rec, cmp.Or(err, c.checkName(rec.Name))
}
