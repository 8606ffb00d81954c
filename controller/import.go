package controller

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/controller/history"
	"github.com/rouse-vm/rouse/controller/spec"
	"github.com/rouse-vm/rouse/guest"
	"github.com/rouse-vm/rouse/internal/snapfile"
)

// ImportSnapshot starts a new sandbox from what ExportSnapshot wrote. It makes nothing
// that lasts until it has read and checked the whole archive.
func (c *Controller) ImportSnapshot(ctx context.Context, request api.ImportRequest, upload io.Reader) (api.Operation, error) {
	archive, err := snapfile.Open(upload)
	if err != nil {
		return api.Operation{}, err
	}
	// What can be refused now is not refused after a long upload.
	err = c.inOrder(func() error {
		_, _, err := c.draftImport(archive.Manifest, request)
		return err
	})
	if err != nil {
		return api.Operation{}, err
	}
	var op api.Operation
	err = c.space.Spend(ctx, func(ctx context.Context) (err error) {
		defer context.AfterFunc(ctx, archive.Stop)()
		op, err = c.receive(ctx, archive, request)
		return err
	})
	if err != nil {
		c.sweepImagesOrWarn(context.WithoutCancel(ctx))
		return op, problemOf(err, api.CodeInternal)
	}
	return op, nil
}

// draftImport checks an archive's settings as it would a create's, and lists those that it withholds.
func (c *Controller) draftImport(manifest snapfile.Manifest, request api.ImportRequest) (rec record, withheld []string, err error) {
	// The archive is not bound by what an export would write.
	given := spec.Merge(api.Template{}, manifest.Settings)
	settings := given.Portable()
	settings.Image, settings.CPUs, settings.Memory = spec.BaseImage, cmp.Or(request.CPUs, given.CPUs), cmp.Or(request.Memory, given.Memory)
	if !request.Trust {
		withheld = spec.Distrust(&settings)
	}
	rec, err = c.draft(api.CreateRequest{Name: cmp.Or(request.Name, manifest.Sandbox), Node: request.Node, Settings: settings})
	rec.Spec.Image, rec.Image, rec.Runtime = given.Image, pinnedImage{manifest.ImageDigest, manifest.ImageConfig}, request.Runtime
	return rec, withheld, cmp.Or(err, spec.CheckImageName("image", given.Image))
}

func (c *Controller) receive(ctx context.Context, archive *snapfile.Reader, request api.ImportRequest) (api.Operation, error) {
	files, err := c.scratchFile()
	if err != nil {
		return api.Operation{}, err
	}
	handedOver := false
	defer func() {
		if !handedOver {
			_ = files.Close()
		}
	}()
	if _, err := io.Copy(files, archive.Files()); err != nil {
		return api.Operation{}, err
	}
	c.importing.RLock()
	defer c.importing.RUnlock()
	if archive.Manifest.ImageDigest, err = c.receiveImage(ctx, archive); err != nil {
		return api.Operation{}, err
	}
	return c.accept(ctx, history.NewCall("", api.OperationRestore, "", request), func() (string, error) {
		rec, withheld, err := c.draftImport(archive.Manifest, request)
		if err != nil {
			return "", err
		}
		op, err := c.enrol(rec, api.OperationRestore)
		if err != nil {
			return "", err
		}
		if len(withheld) > 0 {
			op.sandbox.warn("it was imported without " + strings.Join(withheld, ", ") + ": --trust takes those from an archive too")
		}
		handedOver = true
		c.operations.run(op, func(ctx context.Context, op *operation) error {
			err := c.whileFilling(ctx, op.sandbox, func(ctx context.Context) error { return c.fillDisk(ctx, op.sandbox.record(), files) })
			return c.startCopy(ctx, op, errors.Join(err, files.Close()), false)
		})
		return op.id, nil
	})
}

// receiveImage reads an archive to its end, and returns the digest of its image here.
func (c *Controller) receiveImage(ctx context.Context, archive *snapfile.Reader) (string, error) {
	stored, err := c.config.Images.Digests()
	if err != nil {
		return "", err
	}
	if digest := archive.Manifest.ImageDigest; slices.Contains(stored, digest) {
		_, err := io.Copy(io.Discard, archive.Image())
		return digest, err
	}
	return c.config.Images.ImportLayer(ctx, archive.Image())
}

// whileFilling runs fill, which makes a new sandbox's disk file by file. After a crash
// meanwhile, no request can boot the sandbox with a part of its files.
func (c *Controller) whileFilling(ctx context.Context, sb *sandbox, fill func(context.Context) error) error {
	mark := func(filling bool) error {
		sb.edit(func(rec *record) { rec.Filling = filling })
		return c.db.Flush(ctx)
	}
	if err := mark(true); err != nil {
		return err
	}
	if err := c.withinBounds(ctx, fill); err != nil {
		return err
	}
	return mark(false)
}

// fillDisk has a guest write an archive's files to a new disk. The host reads none of them.
func (c *Controller) fillDisk(ctx context.Context, rec record, files *os.File) error {
	if err := c.driver.Create(ctx, rec.Disk, rec.Runtime); err != nil {
		return fmt.Errorf("make the disk: %w", err)
	}
	if err := c.unpack(ctx, &rec, files); err != nil {
		return errors.Join(fmt.Errorf("write the archive's files: %w", err), c.driver.Remove(rec.Disk))
	}
	return nil
}

// unpack gives a disk all that a guest has exported to a file.
func (c *Controller) unpack(ctx context.Context, to *record, file *os.File) error {
	if _, err := file.Seek(0, io.SeekStart); err != nil {
		return err
	}
	return c.machines.withDisk(ctx, to, func(g *guest.Client) error { return g.ImportPaths(ctx, bufio.NewReader(file)) })
}

// scratchFile returns a file that has no name, and so goes when it is closed, or in a crash.
func (c *Controller) scratchFile() (*os.File, error) {
	return os.OpenFile(c.config.Dir, os.O_RDWR|unix.O_TMPFILE, 0o600)
}
