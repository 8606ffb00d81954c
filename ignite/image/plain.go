package image

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/rouse-vm/rouse/ignite/image/erofs"
	"github.com/rouse-vm/rouse/internal/durable"
	"github.com/rouse-vm/rouse/internal/sparse"
)

const plainFile = "plain.erofs"

// PlainPath is Path for a kernel that cannot open a file with extended attributes. An image
// that has any is copied without them, once. The copy goes with the image.
func (s *Store) PlainPath(ctx context.Context, digest string) (string, error) {
	whole, err := s.Path(digest)
	if err != nil {
		return "", err
	}
	plain := filepath.Join(filepath.Dir(whole), plainFile)
	if _, err := os.Stat(plain); !errors.Is(err, fs.ErrNotExist) {
		return plain, err
	}
	s.stripping.Lock()
	defer s.stripping.Unlock()
	if _, err := os.Stat(plain); err == nil {
		return plain, nil
	}
	return plain, s.makePlain(ctx, whole, plain)
}

func (s *Store) makePlain(ctx context.Context, whole, plain string) error {
	source, err := os.Open(whole)
	if err != nil {
		return err
	}
	defer source.Close()
	if has, err := erofs.HasXattrs(source); err != nil {
		return err
	} else if !has {
		return os.Link(whole, plain)
	}
	temp := filepath.Join(s.scratch(), plainFile)
	defer os.Remove(temp)
	if err := sparse.Copy(ctx, whole, temp); err != nil {
		return err
	}
	file, err := os.OpenFile(temp, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	if err := errors.Join(erofs.StripXattrs(file), file.Chmod(0o444), file.Sync(), file.Close()); err != nil {
		return err
	}
	return errors.Join(os.Rename(temp, plain), durable.SyncDir(filepath.Dir(plain)))
}
