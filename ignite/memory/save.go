package memory

import (
	"bytes"
	"context"
	"errors"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/rouse-vm/rouse/internal/sparse"
)

// maxDelta bounds the pages that a wake must load before the guest runs.
const maxDelta = 32 << 20

// Save writes a paused guest's memory to the image in its own folder, along
// with state. It syncs nothing, and the image is not valid until it has returned.
func Save(ctx context.Context, dir string, ram RAM, state []byte) error {
	touched, written, err := ram.survey()
	if err != nil {
		return err
	}
	// Growing a slice this large costs more in page faults than all the rest.
	room, err := unix.Mmap(-1, 0, maxDelta+2*batchSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return err
	}
	defer func() { _ = unix.Munmap(room) }()
	_ = unix.Madvise(room, unix.MADV_HUGEPAGE)
	s := saver{dir: dir, scratch: room[:batchSize], delta: Delta{State: state, memorySize: ram.size, pages: room[batchSize:batchSize]}}
	if err := s.openBase(); err != nil {
		return err
	}
	defer func() { _ = s.base.Close() }()
	if err := ram.read(written, func(runs []run, pages []byte) error { return s.add(ctx, runs, pages) }); err != nil {
		return err
	}
	saveHint(dir, touched)
	path := filepath.Join(dir, deltaFile)
	// The last to let go of a deleted file waits for its space to be freed.
	if old, err := os.Open(path); err == nil {
		defer func() { go old.Close() }()
	}
	if err := os.RemoveAll(path); err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	if err = errors.Join(s.delta.writeTo(file), file.Close()); err != nil {
		_ = os.Remove(path)
	}
	return err
}

// saver gathers the pages that differ from the base in a delta, and empties that
// into the base whenever the base is the folder's own.
type saver struct {
	dir     string
	base    *os.File
	own     bool
	delta   Delta
	scratch []byte
}

func (s *saver) openBase() error {
	path := filepath.Join(s.dir, baseFile)
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	flags := os.O_RDONLY
	if s.own = isOwn(info); s.own {
		flags = os.O_RDWR
	}
	s.base, err = os.OpenFile(path, flags, 0)
	return err
}

func (s *saver) add(ctx context.Context, runs []run, pages []byte) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	for _, r := range runs {
		old := s.scratch[:r.size()]
		if _, err := s.base.ReadAt(old, r.offset()); err != nil {
			return err
		}
		for i := range r.count {
			if page := pages[:pageSize]; !bytes.Equal(page, old[:pageSize]) {
				s.delta.runs, s.delta.pages = extend(s.delta.runs, r.first+i), append(s.delta.pages, page...)
			}
			pages, old = pages[pageSize:], old[pageSize:]
		}
	}
	if !s.own && len(s.delta.pages) > maxDelta {
		if err := s.copyBase(ctx); err != nil {
			return err
		}
	}
	if s.own {
		return s.patchBase()
	}
	return nil
}

// copyBase replaces a shared base with a copy that is the folder's own.
func (s *saver) copyBase(ctx context.Context) error {
	path, temp := filepath.Join(s.dir, baseFile), filepath.Join(s.dir, tempFile)
	if err := os.RemoveAll(temp); err != nil {
		return err
	}
	if err := sparse.Copy(ctx, path, temp); err != nil {
		return err
	}
	if err := fillHoles(temp, s.delta.memorySize); err != nil {
		return errors.Join(err, os.Remove(temp))
	}
	if err := errors.Join(os.Rename(temp, path), s.base.Close()); err != nil {
		return err
	}
	return s.openBase()
}

func (s *saver) patchBase() error {
	pages := s.delta.pages
	for _, r := range s.delta.runs {
		if _, err := s.base.WriteAt(pages[:r.size()], r.offset()); err != nil {
			return err
		}
		pages = pages[r.size():]
	}
	s.delta.runs, s.delta.pages = s.delta.runs[:0], s.delta.pages[:0]
	return nil
}
