package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/rouse-vm/rouse/gvisor/keeper"
)

// residency is how many pages of some files the page cache held before a drop, and after it.
type residency struct{ before, after int }

// drop takes the files under a folder out of the page cache, and no others. The kernel
// keeps the pages that a process has mapped. It leaves the agent's program, which all guests share.
func (r *residency) drop(dir string) error {
	return filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() || entry.Name() == keeper.AgentFile {
			return err
		}
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		defer file.Close()
		before, beforeErr := cachedPages(file)
		err = errors.Join(file.Sync(), unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED))
		after, afterErr := cachedPages(file)
		r.before, r.after = r.before+before, r.after+after
		return errors.Join(beforeErr, err, afterErr)
	})
}

// percentLeft is the share of the cached pages that stayed.
func (r *residency) percentLeft() float64 { return 100 * float64(r.after) / float64(max(r.before, 1)) }

// check fails unless there was something to drop, and nearly all of it went.
func (r *residency) check() error {
	if r.before == 0 || r.percentLeft() > 5 {
		return fmt.Errorf("the page cache kept %d of the image's %d pages; the temporary folder must be on a disk", r.after, r.before)
	}
	return nil
}

func cachedPages(file *os.File) (count int, err error) {
	info, err := file.Stat()
	if err != nil || info.Size() == 0 {
		return 0, err
	}
	mapped, err := unix.Mmap(int(file.Fd()), 0, int(info.Size()), unix.PROT_READ, unix.MAP_SHARED)
	if err != nil {
		return 0, err
	}
	pages := make([]byte, (len(mapped)-1)/os.Getpagesize()+1)
	if _, _, errno := unix.Syscall(unix.SYS_MINCORE, uintptr(unsafe.Pointer(&mapped[0])), uintptr(len(mapped)), uintptr(unsafe.Pointer(&pages[0]))); errno != 0 {
		err = errno
	}
	for _, page := range pages {
		count += int(page & 1)
	}
	return count, errors.Join(err, unix.Munmap(mapped))
}
