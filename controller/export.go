package controller

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/controller/spec"
	"github.com/rouse-vm/rouse/guest"
	"github.com/rouse-vm/rouse/internal/snapfile"
)

// readerMemory is the most that the guest which reads a disk for an export reserves.
const readerMemory = 512 * api.MiB

// ExportSnapshot returns a snapshot's files, image and settings as an archive. The work
// goes on as the archive is read, and ends when ctx does. The caller closes it.
func (c *Controller) ExportSnapshot(ctx context.Context, id string) (io.ReadCloser, error) {
	archive, w := io.Pipe()
	return archive, c.inOrder(func() error {
		c.operations.background(func(context.Context) {
			ctx, cancel := context.WithCancel(ctx)
			defer cancel()
			// A caller that has stopped reading must not hold up a shutdown.
			defer context.AfterFunc(c.serving, func() { _ = w.CloseWithError(errStopping); cancel() })()
			if err := c.export(ctx, id, w); err != nil {
				_ = w.CloseWithError(problemOf(err, api.CodeInternal))
			}
			_ = w.Close()
		})
		return nil
	})
}

func (c *Controller) export(ctx context.Context, id string, w io.Writer) error {
	// The image must outlast a removal of the snapshot, which waits only for its disk to be copied.
	c.importing.RLock()
	defer c.importing.RUnlock()
	source, release, err := c.snapshots.hold(id)
	if err != nil {
		return err
	}
	defer release()
	rec, err := c.named(source.SandboxID)
	if err != nil {
		return err
	}
	rec.Spec.Image, rec.Image = source.Image, source.image()
	manifest := snapfile.Manifest{
		Snapshot: source.Name, TakenAt: source.CreatedAt, Sandbox: rec.Name, Settings: rec.Spec.Portable(),
		ImageDigest: source.ImageDigest, ImageConfig: source.ImageConfig,
	}
	return snapfile.Write(w, manifest,
		func(w io.Writer) error { return c.exportFiles(ctx, source.Disk, release, rec, w) },
		func(w io.Writer) error { return c.config.Images.ExportLayer(source.ImageDigest, w) })
}

// exportFiles has a small guest read a copy of a disk, and calls copied once it has that.
func (c *Controller) exportFiles(ctx context.Context, disk Key, copied func(), reader record, w io.Writer) error {
	reader.Disk, reader.Spec.CPUs, reader.Spec.Memory = Key(spec.NewDiskID()), 1, min(reader.Spec.Memory, readerMemory)
	if err := c.ledger.Reserve(string(reader.Disk), reader.Spec.Size()); err != nil {
		return err
	}
	defer c.ledger.Release(string(reader.Disk))
	err := c.withinBounds(ctx, func(ctx context.Context) error { return c.driver.Copy(ctx, disk, reader.Disk, false) })
	if err != nil {
		return fmt.Errorf("copy the disk: %w", err)
	}
	copied()
	err = c.machines.withDisk(ctx, &reader, func(g *guest.Client) error { return g.ExportChanges(ctx, w) })
	return errors.Join(err, c.driver.Remove(reader.Disk))
}
