package controller

import (
	"cmp"
	"context"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/controller/history"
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
		if err == nil {
			op, err = c.enrol(rec, api.OperationRestore)
		}
		if err != nil {
			release()
			return "", err
		}
		c.operations.run(op, func(ctx context.Context, op *operation) error {
			err := c.db.Flush(ctx)
			if err == nil {
				_, err = c.machines.copyStored(ctx, source.Disk, source.ID, Key(op.sandbox.id), withMemory)
			}
			release()
			return c.startCopy(ctx, op, err, false)
		})
		return op.id, nil
	})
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
