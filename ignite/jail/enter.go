package jail

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"

	"golang.org/x/sys/unix"
)

// staging is any folder that every host has. The new root is built on top of it.
const staging = "/sys"

// Enter builds the jail and replaces this process with the confined one. It
// returns only an error.
func Enter() error {
	// Capabilities and seccomp filters belong to a thread.
	runtime.LockOSThread()
	var spec Spec
	if len(os.Args) != 2 || json.Unmarshal([]byte(os.Args[1]), &spec) != nil || len(spec.Args) == 0 {
		return errors.New("the launcher takes one specification")
	}
	if err := unix.FcntlFlock(uintptr(spec.LockFD), unix.F_SETLK, &unix.Flock_t{Type: unix.F_WRLCK}); err != nil {
		return fmt.Errorf("another VMM runs this sandbox: %w", err)
	}
	if err := buildRoot(spec); err != nil {
		return fmt.Errorf("build the VMM's root: %w", err)
	}
	if err := errors.Join(
		unix.Setrlimit(unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: spec.MaxFileSize, Max: spec.MaxFileSize}),
		unix.Setrlimit(unix.RLIMIT_CORE, &unix.Rlimit{}),
		unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &new([2]unix.CapUserData)[0]),
		unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0),
		installFilter(),
	); err != nil {
		return fmt.Errorf("drop the VMM's privileges: %w", err)
	}
	return fmt.Errorf("run %s: %w", spec.Args[0], unix.Exec(spec.Args[0], spec.Args, nil))
}

func buildRoot(spec Spec) error {
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return err
	}
	if err := unix.Mount("jail", staging, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, "mode=755"); err != nil {
		return err
	}
	shown := []string{"/usr", "/lib", "/lib64", "/etc/ld.so.cache"}
	if spec.KVM {
		shown = append(shown, "/dev/kvm")
	}
	for _, path := range shown {
		if err := show(path); err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
	}
	for _, c := range spec.Copies {
		if err := copyIn(c); err != nil {
			return err
		}
	}
	if err := unix.Chdir(staging); err != nil {
		return err
	}
	if err := unix.PivotRoot(".", "."); err != nil {
		return err
	}
	readOnly := unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY | unix.MOUNT_ATTR_NOSUID}
	return errors.Join(
		unix.Unmount(".", unix.MNT_DETACH),
		unix.Chdir("/"),
		unix.MountSetattr(unix.AT_FDCWD, "/", unix.AT_RECURSIVE, &readOnly),
	)
}

// show makes a path of the host appear in the new root.
func show(path string) error {
	target := staging + path
	info, err := os.Lstat(path)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(target), 0o755); err != nil {
		return err
	}
	switch {
	case info.Mode()&os.ModeSymlink != 0:
		link, err := os.Readlink(path)
		if err != nil {
			return err
		}
		return os.Symlink(link, target)
	case info.IsDir():
		err = os.Mkdir(target, 0o755)
	default:
		err = unix.Mknod(target, unix.S_IFREG|0o400, 0)
	}
	if err != nil {
		return err
	}
	return unix.Mount(path, target, "", unix.MS_BIND|unix.MS_REC, "")
}

func copyIn(c Copy) error {
	source := os.NewFile(uintptr(c.FD), c.Path)
	defer source.Close()
	target, err := os.Create(staging + c.Path)
	if err != nil {
		return err
	}
	_, err = io.Copy(target, source)
	return errors.Join(err, target.Close())
}
