package memory

import (
	"fmt"
	"os"
	"runtime/debug"

	"golang.org/x/sys/unix"
)

// view is a file's bytes, mapped. Only code inside guarded may read it.
type view []byte

func mapFile(file *os.File, size int64) (view, error) {
	if size == 0 {
		return nil, nil
	}
	return unix.Mmap(int(file.Fd()), 0, int(size), unix.PROT_READ, unix.MAP_SHARED)
}

func (v view) page(n uint32) []byte { return v[int64(n)*pageSize:][:pageSize] }

// load reads a range in one go, which is quicker than a fault at a time.
func (v view) load(s Span) {
	// Any error comes again when the page is read.
	_ = unix.Madvise(v[s.Offset:][:s.Size], unix.MADV_POPULATE_READ)
}

func (v view) close() {
	if v != nil {
		_ = unix.Munmap(v)
	}
}

// guarded turns the fault that a failing disk or a truncated file causes in a view into an error.
func guarded(read func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		cause := recover()
		if _, isFault := cause.(interface{ Addr() uintptr }); isFault {
			err = fmt.Errorf("read a memory image: %w", unix.EIO)
		} else if cause != nil {
			panic(cause)
		}
	}()
	return read()
}
