package controller

import (
	"context"
	"errors"
	"io"
	"time"

	"github.com/rouse-vm/rouse/api"
)

// ImportImage stores an image under a name. Sandboxes keep the image that the name stood for before.
func (c *Controller) ImportImage(ctx context.Context, name string, archive io.Reader) (api.Image, error) {
	if err := c.images.CheckName(name); err != nil {
		return api.Image{}, err
	}
	c.importing.RLock()
	defer c.importing.RUnlock()
	var image api.Image
	err := c.space.Spend(ctx, func(ctx context.Context) (err error) {
		image, err = c.config.Images.Import(ctx, archive)
		return err
	})
	if err != nil {
		return api.Image{}, err
	}
	image.Name, image.ImportedAt = name, time.Now().UTC()
	return image, c.change(ctx, func() error { return c.images.Put(image) })
}

// Images lists the images: the built-in one, and then the others by name.
func (c *Controller) Images(context.Context) ([]api.Image, error) { return c.images.All() }

// RemoveImage deletes a name. The image's files go once nothing uses them.
func (c *Controller) RemoveImage(ctx context.Context, name string) error {
	if err := c.change(ctx, func() error { return c.images.Remove(name) }); err != nil {
		return err
	}
	c.sweepImagesOrWarn(ctx)
	return nil
}

func (c *Controller) sweepImagesOrWarn(ctx context.Context) {
	if err := c.sweepImages(ctx); err != nil {
		c.log.Warn("cannot delete an unused image", "error", err)
	}
}

// sweepImages deletes the images that no name, sandbox or snapshot stands for.
// During an import it leaves that to the next sweep.
func (c *Controller) sweepImages(ctx context.Context) error {
	if !c.importing.TryLock() {
		return nil
	}
	defer c.importing.Unlock()
	stored, err := c.config.Images.Digests()
	if err != nil {
		return err
	}
	var used map[string]bool
	if err := c.change(ctx, func() (err error) { used, err = c.usedImages(); return err }); err != nil {
		return err
	}
	for _, digest := range stored {
		if !used[digest] {
			err = errors.Join(err, c.config.Images.Remove(digest))
		}
	}
	return err
}

// usedImages needs changing, so that nothing takes an image that it has found unused.
func (c *Controller) usedImages() (map[string]bool, error) {
	used := map[string]bool{}
	named, err := c.images.All()
	for _, image := range named {
		used[image.Digest] = true
	}
	for _, sb := range c.sandboxes.all() {
		sb.mu.Lock()
		if sb.rec.Status != terminated {
			used[sb.rec.Image.Digest] = true
		}
		if sb.op != nil && sb.op.kind == api.OperationUpgrade {
			used[sb.nextImage] = true
		}
		sb.mu.Unlock()
	}
	for _, one := range c.snapshots.of("") {
		used[one.ImageDigest] = true
	}
	return used, err
}
