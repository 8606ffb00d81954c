package controller

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/controller/history"
	"github.com/rouse-vm/rouse/controller/spec"
)

// maxSnapshots is the most that one sandbox has, besides its scheduled ones.
const maxSnapshots = 100

// Snapshot copies a sandbox's disk, and perhaps its memory, under a name.
func (c *Controller) Snapshot(ctx context.Context, ref string, request api.SnapshotRequest, key string) (api.Operation, error) {
	if err := spec.CheckName("name", request.Name); err != nil {
		return api.Operation{}, err
	}
	return c.acceptOn(ctx, ref, history.NewCall(key, api.OperationSnapshot, ref, request), func(sb *sandbox) (string, error) {
		if err := errHoldsSecrets(&sb.rec, "snapshotted with memory"); err != nil && request.WithMemory {
			return "", err
		}
		draft := draftSnapshot(&sb.rec, request.Name)
		if err := c.checkSnapshot(&sb.rec, draft.Name); err != nil {
			return "", err
		}
		draft.HasMemory = request.WithMemory
		return c.snapshotLocked(sb, draft, "").id, nil
	})
}

func draftSnapshot(rec *record, name string) snapshot {
	id := spec.NewSnapshotID()
	return snapshot{
		Snapshot: api.Snapshot{ID: id, Name: name, SandboxID: rec.ID, Image: rec.Spec.Image, ImageDigest: rec.Image.Digest},
		Disk:     Key(id), ImageConfig: rec.Image.Config,
	}
}

// draftOwnSnapshot is for a snapshot that Rouse names.
func draftOwnSnapshot(rec *record, prefix string) snapshot {
	draft := draftSnapshot(rec, "")
	draft.Name = prefix + "-" + draft.ID[len(draft.ID)-8:]
	return draft
}

// checkSnapshot checks that a sandbox can have one more snapshot, of this name.
func (c *Controller) checkSnapshot(rec *record, name string) error {
	all := c.snapshots.of(rec.ID)
	if slices.ContainsFunc(all, func(s snapshot) bool { return s.Name == name }) {
		return api.Errorf(api.CodeAlreadyExists, "sandbox %s already has a snapshot named %s", rec.ref(), name)
	}
	if len(slices.DeleteFunc(all, func(s snapshot) bool { return s.Scheduled })) >= maxSnapshots {
		return api.Errorf(api.CodeTooLarge, "sandbox %s has %d snapshots, which is the most: remove one", rec.ref(), maxSnapshots)
	}
	return nil
}

func (c *Controller) snapshotLocked(sb *sandbox, draft snapshot, cause string) *operation {
	op, r := c.operations.beginLocked(sb, api.OperationSnapshot, cause), sb.run
	if draft.HasMemory {
		sb.open = false
	}
	c.operations.run(op, func(ctx context.Context, op *operation) error {
		if err := c.takeSnapshot(ctx, sb, r, &draft); err != nil {
			sb.warn(fmt.Sprintf("snapshot %s could not be taken: %v", draft.Name, err))
			return err
		}
		c.measure(&draft)
		c.db.Together(func() { c.listSnapshot(op, draft) })
		if draft.Scheduled {
			return c.trimScheduled(ctx, sb)
		}
		return nil
	})
	return op
}

func (c *Controller) takeSnapshot(ctx context.Context, sb *sandbox, r *run, draft *snapshot) (err error) {
	switch {
	case r == nil:
		draft.HasMemory, err = c.machines.copyStored(ctx, sb.record().Disk, sb.id, draft.Disk, draft.HasMemory)
		return err
	case draft.HasMemory:
		return c.machines.capture(ctx, sb, r, draft.Disk)
	}
	return captureDisk(ctx, sb, r, draft.Disk)
}

// measure completes a draft whose files are whole.
func (c *Controller) measure(draft *snapshot) {
	stored, _ := c.driver.Stat(draft.Disk)
	draft.Size, draft.CreatedAt = stored.DiskUsed+stored.MemoryImageSize, time.Now().UTC()
}

// listSnapshot makes a snapshot an operation's result. Its writes belong in one commit.
func (c *Controller) listSnapshot(op *operation, taken snapshot) {
	c.snapshots.add(taken)
	op.state.SnapshotID = taken.ID
	op.save()
	op.sandbox.tell(api.Event{Kind: api.EventSnapshot, Message: fmt.Sprintf("took snapshot %s (%s)", taken.Name, taken.ID)})
}

// trimScheduled removes the oldest scheduled snapshots, past the number to keep.
func (c *Controller) trimScheduled(ctx context.Context, sb *sandbox) error {
	keep := sb.record().Spec.Schedule.Keep
	scheduled := slices.DeleteFunc(c.snapshots.of(sb.id), func(s snapshot) bool { return !s.Scheduled })
	if keep == 0 || len(scheduled) <= keep {
		return nil
	}
	return c.snapshots.remove(ctx, scheduled[:len(scheduled)-keep]...)
}

// Snapshots lists a sandbox's snapshots, oldest first.
func (c *Controller) Snapshots(_ context.Context, ref string) ([]api.Snapshot, error) {
	sb, err := c.sandboxes.find(ref)
	if err != nil {
		return nil, err
	}
	var all []api.Snapshot
	for _, one := range c.snapshots.of(sb.id) {
		all = append(all, one.Snapshot)
	}
	return all, nil
}

// GetSnapshot reads a snapshot.
func (c *Controller) GetSnapshot(_ context.Context, id string) (api.Snapshot, error) {
	one, err := c.snapshots.get(id)
	return one.Snapshot, err
}

// RemoveSnapshot deletes a snapshot. Restores that have begun are not harmed.
func (c *Controller) RemoveSnapshot(ctx context.Context, id string) error {
	one, err := c.snapshots.get(id)
	if err != nil {
		return err
	}
	if sb, err := c.sandboxes.find(one.SandboxID); err == nil {
		sb.tell(api.Event{Kind: api.EventSnapshot, Message: fmt.Sprintf("removed snapshot %s (%s)", one.Name, one.ID)})
	}
	return c.snapshots.remove(context.WithoutCancel(ctx), one)
}
