// Package archive reads container images as tools save them: an OCI layout, or
// the output of docker save from any version since 1.10, in a folder or a tar.
package archive

import (
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/docker/go-units"

	"github.com/rouse-vm/rouse/api"
)

// Limits of one archive.
const (
	// MaxSize bounds an archive, and each layer, once decompressed.
	MaxSize = 80 << 30
	// MaxLayers bounds the layers of an image.
	MaxLayers = 512
)

// Archive is a set of files that may hold images.
type Archive struct {
	// open returns a regular file, or an error that wraps fs.ErrNotExist.
	open  func(name string) (io.ReadCloser, int64, error)
	close func() error
	// rest reads what has yet to arrive. It is nil if all the files are there.
	rest func() error
}

// Finish reads an archive from Receive to its end. Nothing made from it may be
// kept unless Finish returns nil.
func (a *Archive) Finish() error {
	rest := a.rest
	if a.rest = nil; rest == nil {
		return nil
	}
	return rest()
}

// Close frees the archive. Its images can then no longer be read.
func (a *Archive) Close() error { return a.close() }

// OpenDir reads an archive that is a folder. It reads nothing outside that folder.
func OpenDir(dir string) (*Archive, error) {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return nil, err
	}
	open := func(name string) (io.ReadCloser, int64, error) {
		name = filepath.FromSlash(name)
		info, err := root.Stat(name)
		if err != nil {
			return nil, 0, err
		}
		if !info.Mode().IsRegular() {
			return nil, 0, fmt.Errorf("%.200q is not a regular file", name)
		}
		file, err := root.Open(name)
		return file, info.Size(), err
	}
	return &Archive{open: open, close: root.Close}, nil
}

func errTooLarge() error {
	return api.Errorf(api.CodeTooLarge, "the archive, or a layer of it, is over the limit of %s once decompressed", units.BytesSize(MaxSize))
}
