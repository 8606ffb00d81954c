package archive

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/rouse-vm/rouse/api"
)

// Limits of the indexes, manifests and configurations in one archive.
const (
	MaxDocumentSize = 4 << 20
	maxDocuments    = 4096
	maxDocumentsSum = 64 << 20
)

// reading is one pass over an archive's documents. It counts them, since indexes
// that list each other many times would otherwise never end.
type reading struct {
	archive   *Archive
	documents int
	bytes     int64
}

func (r *reading) overLimit() error {
	if r.documents > maxDocuments || r.bytes > maxDocumentsSum {
		return api.Errorf(api.CodeTooLarge, "the archive is over the limit of %d manifests and configurations, or %d MiB of them", maxDocuments, maxDocumentsSum>>20)
	}
	return nil
}

func isMissing(err error) bool { return errors.Is(err, fs.ErrNotExist) }

func (r *reading) open(name string) (io.ReadCloser, int64, error) {
	file, size, err := r.archive.open(name)
	if isMissing(err) {
		return nil, 0, fmt.Errorf("the archive lacks %.200q: %w", name, fs.ErrNotExist)
	}
	return file, size, err
}

// read returns a document, checked against its digest if that is known.
func (r *reading) read(name string, digest v1.Hash) ([]byte, error) {
	r.documents++
	file, size, err := r.open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if size > MaxDocumentSize {
		return nil, api.Errorf(api.CodeTooLarge, "%.200q is over the limit of %d MiB for a manifest or configuration", name, MaxDocumentSize>>20)
	}
	r.bytes += size
	data := make([]byte, size)
	if _, err := io.ReadFull(file, data); err != nil || digest == (v1.Hash{}) {
		return data, err
	}
	check, err := newVerifier(bytes.NewReader(data), digest)
	if err != nil {
		return nil, err
	}
	return data, check.finish(digest.String() + " is damaged: its bytes have the digest")
}

// decode parses a document. The tables of contents get edited by hand, hence the BOM.
func decode[T manifest | []dockerEntry](r *reading, name string, digest v1.Hash) (T, error) {
	var document T
	data, err := r.read(name, digest)
	if err != nil {
		return document, err
	}
	if err := json.Unmarshal(bytes.TrimPrefix(data, []byte("\ufeff")), &document); err != nil {
		return document, fmt.Errorf("%.200q is not valid: %w", name, err)
	}
	return document, nil
}

type storedLayer struct {
	name   string
	digest v1.Hash
}

// image looks at the configuration first: the layers of another platform's image
// are often left out, and that is not what is wrong with it.
func (r *reading) image(config []byte, stored []storedLayer) (*Image, error) {
	image, err := NewImage(config, make([]Layer, len(stored)))
	if err != nil {
		return nil, err
	}
	for i, s := range stored {
		layer := &image.Layers[i]
		layer.Digest = s.digest
		layer.Open = func() (io.ReadCloser, error) {
			file, _, err := r.open(s.name)
			return file, err
		}
		if r.archive.rest != nil {
			continue // looking for the last layer would wait for all the others
		}
		file, size, err := r.open(s.name)
		if err != nil {
			return nil, fmt.Errorf("layer %s: %w", layer, err)
		}
		_ = file.Close()
		layer.Size = size
	}
	return image, nil
}
