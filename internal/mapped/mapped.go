// Package mapped reads files without copying them.
package mapped

import (
	"fmt"
	"os"
	"runtime/debug"

	"golang.org/x/sys/unix"
)

// File is a file's bytes. Only code inside Guard may read them.
type File []byte

// Open maps the start of a file, which can then be closed.
func Open(file *os.File, size int64) (File, error) {
	if size == 0 {
		return nil, nil
	}
	return unix.Mmap(int(file.Fd()), 0, int(size), unix.PROT_READ, unix.MAP_SHARED)
}

// Load reads a range that starts at a page in one go, which is quicker than a fault at a time.
func (f File) Load(start, end int64) {
	// Any error comes again when the page is read.
	_ = unix.Madvise(f[start:end], unix.MADV_POPULATE_READ)
}

// Close unmaps it.
func (f File) Close() {
	if f != nil {
		_ = unix.Munmap(f)
	}
}

// Guard turns the fault that a failing disk or a truncated file causes into an error.
func Guard(read func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		cause := recover()
		if _, isFault := cause.(interface{ Addr() uintptr }); isFault {
			err = fmt.Errorf("read a mapped file: %w", unix.EIO)
		} else if cause != nil {
			panic(cause)
		}
	}()
	return read()
}
