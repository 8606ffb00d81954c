package image

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"os"

	"github.com/rouse-vm/rouse/ignite/image/rootfs"
)

// ExportLayer writes a stored image's files as one uncompressed layer.
func (s *Store) ExportLayer(digest string, w io.Writer) error {
	path, err := s.Path(digest)
	if err != nil {
		return err
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	return rootfs.Flatten(w, file)
}

// ImportLayer stores the image that is one uncompressed layer, once it has read that to
// its end. The digest comes from the layer's bytes, so that a layer cannot pass for another
// image. An error that the layer caused is an *api.Error.
func (s *Store) ImportLayer(ctx context.Context, layer io.Reader) (digest string, err error) {
	hash := sha256.New()
	layer = io.TeeReader(layer, hash)
	err = s.inTurn(ctx, func() error {
		_, err := s.build(ctx, func(builder *rootfs.Builder) (string, error) {
			if err := builder.Apply(ctx, layer); err != nil {
				return "", err
			}
			_, err := io.Copy(io.Discard, layer)
			digest = digestOfLayer(hash.Sum(nil))
			return digest, err
		})
		return err
	})
	return digest, err
}

// digestOfLayer is the digest of an image that has only the layer with this SHA-256.
func digestOfLayer(sum []byte) string {
	config := fmt.Appendf(nil, `{"architecture":"amd64","os":"linux","config":{"Env":[%q]},"rootfs":{"type":"layers","diff_ids":["sha256:%x"]}}`, basePath, sum)
	return fmt.Sprintf("sha256:%x", sha256.Sum256(config))
}
