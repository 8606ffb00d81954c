package agent

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

// mountRoot lays the sandbox's disk over the image, makes that the root, and
// returns the disk's own top folder.
//
// A disk holds upper/ and work/ of an overlay, on ext4. That is a stored format.
func mountRoot() (*os.File, error) {
	// The disk was made with its inode tables known to be zero.
	if err := (mount{diskDevice, "/disk", "ext4", unix.MS_NOATIME, "discard,noinit_itable"}).do(); err != nil {
		return nil, err
	}
	disk, err := os.Open("/disk")
	if err != nil {
		return nil, err
	}
	if err := errors.Join(makeUpper(), os.MkdirAll("/disk/work", 0o700)); err != nil {
		return nil, err
	}
	// With redirect_dir, a folder of the image can be renamed.
	options := "lowerdir=/base,upperdir=/disk/upper,workdir=/disk/work,redirect_dir=on"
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
