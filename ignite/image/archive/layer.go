package archive

import (
	"cmp"
	"context"
	"encoding/hex"
	"fmt"
	"hash"
	"io"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

// Layer is one layer of an image.
type Layer struct {
	// Digest is that of the stored bytes. Old archives state none.
	Digest v1.Hash
	// DiffID is the digest of the uncompressed tar.
	DiffID v1.Hash
	// Size is that of the stored bytes. It is not set while the archive is arriving.
	Size int64
	// Open returns the stored bytes, unchecked.
	Open func() (io.ReadCloser, error)
}

// String is the digest that the archive knows the layer by.
func (l Layer) String() string { return cmp.Or(l.Digest, l.DiffID).String() }

// Read gives the uncompressed tar to use, and then checks both digests. Nothing
// that use made may be kept unless Read returns nil. Its errors name the layer.
func (l Layer) Read(ctx context.Context, use func(io.Reader) error) error {
	if err := l.read(ctx, use); err != nil {
		return fmt.Errorf("layer %s: %w", l, err)
	}
	return nil
}

func (l Layer) read(ctx context.Context, use func(io.Reader) error) error {
	file, err := l.Open()
	if err != nil {
		return err
	}
	defer file.Close()
	if l.Digest == (v1.Hash{}) {
		return readTar(ctx, file, l.DiffID, use)
	}
	stored, err := newVerifier(file, l.Digest)
	if err != nil {
		return err
	}
	err = readTar(ctx, stored, l.DiffID, use)
	// Damage shows first as some error of gzip or tar. The digest tells the true cause.
	return cmp.Or(ctx.Err(), stored.finish("it is damaged: its bytes have the digest"), err)
}

func readTar(ctx context.Context, stored io.Reader, diffID v1.Hash, use func(io.Reader) error) error {
	plain, err := decompress(ctx, stored)
	if err != nil {
		return err
	}
	defer plain.Close()
	ahead := newReadAhead(plain)
	defer ahead.close()
	content, err := newVerifier(ahead, diffID)
	if err != nil {
		return err
	}
	if err := use(content); err != nil {
		return err
	}
	return content.finish("it does not match the diff ID " + diffID.String() + " in the image's configuration: uncompressed, it has the digest")
}

// verifier hashes what is read through it.
type verifier struct {
	io.Reader
	hash hash.Hash
	want v1.Hash
}

func newVerifier(r io.Reader, want v1.Hash) (*verifier, error) {
	h, err := v1.Hasher(want.Algorithm)
	return &verifier{Reader: io.TeeReader(r, h), hash: h, want: want}, err
}

// finish reads what is left. On a mismatch, its error is complaint and the digest found.
func (v *verifier) finish(complaint string) error {
	if _, err := io.Copy(io.Discard, v); err != nil {
		return err
	}
	if got := hex.EncodeToString(v.hash.Sum(nil)); got != v.want.Hex {
		return fmt.Errorf("%s %s:%s", complaint, v.want.Algorithm, got)
	}
	return nil
}
