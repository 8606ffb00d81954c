package image

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"time"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/ignite/image/archive"
	"github.com/rouse-vm/rouse/ignite/image/rootfs"
)

// Import reads a tar of an OCI layout, or one from docker save, and stores its
// image for linux/amd64. An error that the archive caused is an *api.Error.
func (s *Store) Import(ctx context.Context, upload io.Reader) (image api.Image, err error) {
	err = s.inTurn(ctx, func() (err error) {
		image, err = s.importArchive(ctx, upload)
		return err
	})
	if err != nil {
		return api.Image{}, err
	}
	return image, nil
}

// inTurn runs an import once there is room for another, and says whose fault a failure is.
func (s *Store) inTurn(ctx context.Context, do func() error) error {
	select {
	case s.imports <- struct{}{}:
		defer func() { <-s.imports }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if err := do(); err != nil {
		return blame(ctx, err)
	}
	return nil
}

// importArchive builds an image even if it is stored already, so that whether a
// damaged archive is refused does not depend on what was imported before.
func (s *Store) importArchive(ctx context.Context, upload io.Reader) (api.Image, error) {
	files, err := archive.Receive(ctx, upload, s.scratch())
	if err != nil {
		return api.Image{}, err
	}
	defer files.Close()
	source, err := files.Image("")
	if err != nil {
		return api.Image{}, err
	}
	size, err := s.build(ctx, func(builder *rootfs.Builder) (string, error) {
		for _, layer := range source.Layers {
			if err := layer.Read(ctx, func(tar io.Reader) error { return builder.Apply(ctx, tar) }); err != nil {
				return "", err
			}
		}
		return source.ID, files.Finish()
	})
	return api.Image{Digest: source.ID, Size: size, Config: source.Config, ImportedAt: time.Now().UTC()}, err
}

// blame tells the host's faults from the archive's. Only the host's files have
// paths, so all else is the archive's.
func blame(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if problem, ok := errors.AsType[*api.Error](err); ok {
		return problem
	}
	if failure, ok := errors.AsType[*fs.PathError](err); ok {
		return fmt.Errorf("store the image: %w", failure)
	}
	if failure, ok := errors.AsType[*os.LinkError](err); ok {
		return fmt.Errorf("store the image: %w", failure)
	}
	return api.Invalid("archive", "%v", err)
}
