package image

import (
	"context"
	"io"
	"os"
)

// Adopt stores the file that another store's Path gave. The digest is of the image's
// configuration and cannot vouch for the file, so that store must be trusted, and
// file must fail if it is cut short.
func (s *Store) Adopt(ctx context.Context, digest string, file io.Reader) error {
	_, err := s.stage(ctx, func(to *os.File) (string, error) {
		_, err := io.Copy(to, file)
		return digest, err
	})
	return err
}
