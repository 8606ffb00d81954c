// Package archive reads container images as tools save them: an OCI layout, or
// the output of docker save from any version since 1.10, in a folder or a tar.
package archive

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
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

	maxMembers  = 100_000
	maxPath     = 1024
	maxLinkHops = 8
)

// Archive is a set of files that may hold images.
type Archive struct {
	// open returns a regular file, or an error that wraps fs.ErrNotExist.
	open  func(name string) (io.ReadCloser, int64, error)
	close func() error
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

// Spool reads a tar, compressed or not. Its manifest may come last, so the
// members wait in one nameless file in dir, which not even a crash leaves behind.
func Spool(ctx context.Context, r io.Reader, dir string) (*Archive, error) {
	file, err := os.CreateTemp(dir, "rouse-archive-")
	if err != nil {
		return nil, err
	}
	s := &spool{file: file, members: map[string]member{}}
	if err = os.Remove(file.Name()); err == nil {
		err = s.fill(ctx, r)
	}
	if err != nil {
		_ = file.Close()
		return nil, err
	}
	return &Archive{open: s.open, close: file.Close}, nil
}

type spool struct {
	file    *os.File
	size    int64
	members map[string]member
	// top is the folder that holds the image, for a tar made from outside it.
	top string
}

type member struct {
	offset, size int64
	// link is set when docker save, or tar, stored equal layers once.
	link string
}

func (s *spool) fill(ctx context.Context, r io.Reader) error {
	plain, err := decompress(ctx, r)
	if err != nil {
		return fmt.Errorf("the archive cannot be read: %w", err)
	}
	defer plain.Close()
	members := tar.NewReader(plain)
	buffer := make([]byte, chunkSize)
	for count := 0; ; count++ {
		header, err := members.Next()
		switch {
		case errors.Is(err, io.EOF):
			s.findTop()
			// A compressor's checksum comes last, and the sender expects to be heard out.
			_, err = io.Copy(io.Discard, plain)
			return damaged(err)
		case err != nil && count == 0:
			return fmt.Errorf("this is not a tar, plain or compressed with gzip, zstd, xz or bzip2: %w", err)
		case err != nil:
			return damaged(err)
		case count == maxMembers:
			return api.Errorf(api.CodeTooLarge, "the archive is over the limit of %d files; it must hold an image's layers, as docker save writes, not its files", maxMembers)
		}
		if err := s.add(header, members, buffer); err != nil {
			return err
		}
	}
}

func (s *spool) add(header *tar.Header, content io.Reader, buffer []byte) error {
	name := cleanName(header.Name)
	if max(len(name), len(header.Linkname)) > maxPath {
		return nil // no tool names a part of an image so
	}
	switch header.Typeflag {
	case tar.TypeSymlink:
		s.members[name] = member{link: cleanName(path.Join(path.Dir(name), header.Linkname))}
	case tar.TypeLink:
		s.members[name] = member{link: cleanName(header.Linkname)}
	case tar.TypeReg, tar.TypeGNUSparse:
		if header.Size > MaxSize-s.size {
			return errTooLarge()
		}
		if _, err := io.CopyBuffer(io.NewOffsetWriter(s.file, s.size), content, buffer); err != nil {
			return damaged(fmt.Errorf("%.200q: %w", name, err))
		}
		s.members[name] = member{offset: s.size, size: header.Size}
		s.size += header.Size
	}
	return nil
}

// findTop takes the folder of the table of contents, if there is just one such folder.
func (s *spool) findTop() {
	tops := map[string]bool{}
	for name := range s.members {
		if base := path.Base(name); base == indexFile || base == dockerManifestFile {
			tops[path.Dir(name)] = true
		}
	}
	for top := range tops {
		if len(tops) == 1 {
			s.top = top
		}
	}
}

func (s *spool) open(name string) (io.ReadCloser, int64, error) {
	name = cleanName(path.Join(s.top, name))
	for range maxLinkHops {
		m, ok := s.members[name]
		if !ok {
			break
		}
		if m.link == "" {
			return io.NopCloser(io.NewSectionReader(s.file, m.offset, m.size)), m.size, nil
		}
		name = m.link
	}
	return nil, 0, fs.ErrNotExist
}

func cleanName(name string) string { return path.Clean("./" + name) }

func damaged(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("the archive is damaged or cut short: %w", err)
}

func errTooLarge() error {
	return api.Errorf(api.CodeTooLarge, "the archive, or a layer of it, is over the limit of %s once decompressed", units.BytesSize(MaxSize))
}
