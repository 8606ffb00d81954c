package archive

import (
	"archive/tar"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"

	"github.com/rouse-vm/rouse/api"
)

const (
	maxMembers  = 100_000
	maxPath     = 1024
	maxLinkHops = 8
)

// Receive reads a tar, compressed or not, no further than its files are asked for,
// so that work on a layer overlaps with its arrival. The manifest may come last, so
// the members wait in one nameless file in dir, which not even a crash leaves behind.
// The archive is for one goroutine at a time, and needs a call of Finish.
func Receive(ctx context.Context, r io.Reader, dir string) (*Archive, error) {
	file, err := os.CreateTemp(dir, "rouse-archive-")
	if err != nil {
		return nil, err
	}
	if err := os.Remove(file.Name()); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	plain, err := decompress(ctx, r)
	if err != nil {
		return nil, errors.Join(fmt.Errorf("the archive cannot be read: %w", err), file.Close())
	}
	s := &spool{plain: plain, stream: tar.NewReader(plain), buffer: make([]byte, chunkSize), file: file, members: map[string]member{}}
	return &Archive{
		open:  s.open,
		close: func() error { return errors.Join(plain.Close(), file.Close()) },
		rest:  func() error { return s.until(func() bool { return false }) },
	}, nil
}

// Spool is Receive for the whole tar at once.
func Spool(ctx context.Context, r io.Reader, dir string) (*Archive, error) {
	files, err := Receive(ctx, r, dir)
	if err != nil {
		return nil, err
	}
	if err := files.Finish(); err != nil {
		_ = files.Close()
		return nil, err
	}
	return files, nil
}

type spool struct {
	plain  io.Reader
	stream *tar.Reader
	buffer []byte
	count  int
	ended  bool
	err    error

	file *os.File
	// size is where the last member ends in file, and written is how far it has come.
	size, written int64
	members       map[string]member
	// top is the folder that holds the image, "." unless the tar was made from
	// outside it. It is empty until that is known.
	top string
}

type member struct {
	offset, size int64
	// link is set when docker save, or tar, stored equal layers once.
	link string
}

// until reads on until enough has arrived, or the tar has ended.
func (s *spool) until(enough func() bool) error {
	for s.err == nil && !s.ended && !enough() {
		if s.written < s.size {
			s.err = s.copyChunk()
		} else {
			s.err = s.nextMember()
		}
	}
	return s.err
}

func (s *spool) copyChunk() error {
	chunk := s.buffer[:min(chunkSize, s.size-s.written)]
	if _, err := io.ReadFull(s.stream, chunk); err != nil {
		return damaged(err)
	}
	n, err := s.file.Write(chunk)
	s.written += int64(n)
	return err
}

func (s *spool) nextMember() error {
	header, err := s.stream.Next()
	switch {
	case errors.Is(err, io.EOF):
		s.ended, s.top = true, s.findTop()
		// A compressor's checksum comes last, and the sender expects to be heard out.
		_, err = io.Copy(io.Discard, s.plain)
		return damaged(err)
	case err != nil && s.count == 0:
		return fmt.Errorf("this is not a tar, plain or compressed with gzip, zstd, xz or bzip2: %w", err)
	case err != nil:
		return damaged(err)
	case s.count == maxMembers:
		return api.Errorf(api.CodeTooLarge, "the archive is over the limit of %d files; it must hold an image's layers, as docker save writes, not its files", maxMembers)
	}
	s.count++
	return s.add(header)
}

func (s *spool) add(header *tar.Header) error {
	name := cleanName(header.Name)
	if max(len(name), len(header.Linkname)) > maxPath {
		return nil // no tool names a part of an image so
	}
	if isTable(name) {
		if _, again := s.members[name]; again {
			return fmt.Errorf("the archive holds %q twice: pack it anew", name)
		}
		s.top = "."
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
		s.members[name] = member{offset: s.size, size: header.Size}
		s.size += header.Size
	}
	return nil
}

func isTable(name string) bool { return name == indexFile || name == dockerManifestFile }

// findTop takes the folder of the table of contents, if there is just one such folder.
func (s *spool) findTop() string {
	top := ""
	for name := range s.members {
		if !isTable(path.Base(name)) {
			continue
		}
		if top != "" && top != path.Dir(name) {
			return "."
		}
		top = path.Dir(name)
	}
	return cmp.Or(top, ".")
}

func (s *spool) open(name string) (io.ReadCloser, int64, error) {
	if err := s.until(func() bool { return s.top != "" }); err != nil {
		return nil, 0, err
	}
	name = cleanName(path.Join(s.top, name))
	arrived := func() bool {
		_, ok := s.members[name]
		return ok
	}
	for range maxLinkHops {
		if err := s.until(arrived); err != nil || !arrived() {
			return nil, 0, cmp.Or(err, fs.ErrNotExist)
		}
		m := s.members[name]
		if m.link == "" {
			return io.NopCloser(io.NewSectionReader(s, m.offset, m.size)), m.size, nil
		}
		name = m.link
	}
	return nil, 0, fs.ErrNotExist
}

// ReadAt reads the members' file, once those bytes have arrived.
func (s *spool) ReadAt(p []byte, offset int64) (int, error) {
	if err := s.until(func() bool { return s.written >= offset+int64(len(p)) }); err != nil {
		return 0, err
	}
	return s.file.ReadAt(p, offset)
}

func cleanName(name string) string { return path.Clean("./" + name) }

func damaged(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("the archive is damaged or cut short: %w", err)
}
