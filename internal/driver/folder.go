package driver

import (
	"errors"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// Folder holds one stored state.
type Folder struct {
	Dir string
	// Runtime is the name of the runtime that the state is for.
	Runtime string
}

// Path names a file in the folder.
func (f Folder) Path(name string) string { return filepath.Join(f.Dir, name) }

// Disk is the file of the writable disk. Its name binds it to one runtime for good:
// a microVM writes raw blocks, which must never reach a runtime that has the host mount them.
func (f Folder) Disk() string { return f.Path(f.Runtime + ".disk") }

// mark says what the memory files in a folder are worth. It is one byte that is
// overwritten in place, so that changing it costs a wake one small write and no
// journal commit.
type mark byte

const (
	// markCold: the memory files, if any, mean nothing.
	markCold mark = '-'
	// markParked: the memory image is durable and matches the disk.
	markParked mark = 'P'
	// markRunning: a VM has the guest whole, and the disk may have moved on.
	markRunning mark = 'R'
)

func (f Folder) mark() (mark, error) {
	text, err := os.ReadFile(f.Path("mark"))
	if len(text) != 1 {
		return markCold, err
	}
	return mark(text[0]), nil
}

func (f Folder) setMark(m mark) error {
	file, err := os.OpenFile(f.Path("mark"), os.O_WRONLY|os.O_CREATE|unix.O_DSYNC, 0o600)
	if err != nil {
		return err
	}
	_, err = file.Write([]byte{byte(m)})
	return errors.Join(err, file.Close())
}

// Spend durably marks the memory image as consumed. It is for a runtime whose guests
// run as soon as they are loaded. If its Load then fails, the image is whole again.
func (f Folder) Spend() error { return f.setMark(markRunning) }

// hold keeps a parked disk still: copies share it, and the end of its warm VM, which
// may write to the disk's file, has it alone.
func (f Folder) hold(how int) (release func()) {
	dir, err := os.Open(f.Dir)
	if err != nil {
		return func() {}
	}
	for errors.Is(unix.Flock(int(dir.Fd()), how), unix.EINTR) {
		continue
	}
	return func() {
		_ = unix.Flock(int(dir.Fd()), unix.LOCK_UN)
		_ = dir.Close()
	}
}
