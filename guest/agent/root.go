package agent

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"

	"github.com/rouse-vm/rouse/guest/channel"
	"github.com/rouse-vm/rouse/guest/protocol"
	"github.com/rouse-vm/rouse/internal/tree"
)

// mountRoot lays the sandbox's disk over the image, makes that the root, and
// returns the disk's own top folder.
//
// A disk holds upper/ and work/ of an overlay, on ext4. That is a stored format.
func mountRoot(kernel kernel) (*os.File, error) {
	options, err := kernel.mountDisk()
	if err != nil {
		return nil, err
	}
	disk, err := os.Open("/disk")
	if err != nil {
		return nil, err
	}
	if err := errors.Join(makeUpper(), os.MkdirAll("/disk/work", 0o700)); err != nil {
		return nil, err
	}
	options += ",lowerdir=/base,upperdir=/disk/upper,workdir=/disk/work"
	if err := (mount{"overlay", "/sandbox", "overlay", unix.MS_NOATIME, options}).do(); err != nil {
		return nil, err
	}
	for _, dir := range []string{"/proc", "/sys", "/dev"} {
		target := "/sandbox" + dir
		if info, err := os.Lstat(target); err == nil && !info.IsDir() {
			_ = os.Remove(target)
		}
		if err := (mount{dir, target, "", unix.MS_MOVE, ""}).do(); err != nil {
			return nil, err
		}
	}
	if err := unix.Chdir("/sandbox"); err != nil {
		return nil, err
	}
	if err := errors.Join(unix.Mount(".", "/", "", unix.MS_MOVE, ""), unix.Chroot("."), unix.Chdir("/")); err != nil {
		return nil, fmt.Errorf("switch root: %w", err)
	}
	// Programs count on /tmp, and minimal images have none.
	if os.Mkdir("/tmp", 0o755) == nil {
		_ = os.Chmod("/tmp", fs.ModeSticky|0o777)
	}
	return disk, nil
}

// makeUpper makes the upper folder like the image's root, since an overlay
// takes its root's owner and mode from there.
func makeUpper() error {
	if _, err := os.Stat("/disk/upper"); err == nil {
		return nil
	}
	var base unix.Stat_t
	if err := unix.Stat("/base", &base); err != nil {
		return err
	}
	return errors.Join(
		unix.Mkdir("/disk/upper", 0o755),
		unix.Chown("/disk/upper", int(base.Uid), int(base.Gid)),
		unix.Chmod("/disk/upper", base.Mode&0o7777),
	)
}

// exportChanges sends all that the sandbox has made of its image.
func (m *machine) exportChanges(_ context.Context, none protocol.None, stream *channel.Stream) error {
	m.mu.Lock()
	disk := m.disk
	m.mu.Unlock()
	if disk == nil {
		return errors.New("the disk is not mounted")
	}
	if err := protocol.Send(stream, none); err != nil {
		return err
	}
	return tree.ExportChanges(stream, "/", fmt.Sprintf("/proc/self/fd/%d/upper", disk.Fd()))
}
