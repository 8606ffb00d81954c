package keeper

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// findGofer returns the process that gives the sentry its folders.
func findGofer() (int, error) {
	entries, err := os.ReadDir("/proc")
	for _, entry := range entries {
		if command, _ := os.ReadFile("/proc/" + entry.Name() + "/cmdline"); bytes.HasPrefix(command, []byte("runsc-gofer\x00")) {
			return strconv.Atoi(entry.Name())
		}
	}
	return 0, errors.Join(errors.New("runsc has left no gofer"), err)
}

// mountBehindGate mounts the disk while the sentry starts, which hides the mount's wait for the
// host's storage. A sentry cannot run its guest without asking the gofer for the disk, and that is
// stopped until the disk is there. k.mounted gets the outcome.
func (k *keeper) mountBehindGate() error {
	err := unix.Kill(k.sentry.gofer, unix.SIGSTOP)
	for stopped := false; err == nil && !stopped; {
		err = unix.Waitid(unix.P_PID, k.sentry.gofer, new(unix.Siginfo), unix.WSTOPPED, nil)
		if stopped = err == nil; errors.Is(err, unix.EINTR) {
			err = nil
		}
	}
	if err != nil {
		return fmt.Errorf("stop the gofer: %w", err)
	}
	go func() {
		err := k.mountDisk()
		if k.mounted <- err; err == nil {
			_ = unix.Kill(k.sentry.gofer, unix.SIGCONT)
		}
	}()
	return nil
}

// startWithDisk returns as soon as the disk has failed, and leaves the sentry waiting for it.
func (k *keeper) startWithDisk(restore bool) error {
	if err := unix.Unlink(k.path(UnrunFile)); err != nil && !errors.Is(err, unix.ENOENT) {
		return fmt.Errorf("remove %s: %w", UnrunFile, err)
	}
	started := make(chan error, 1)
	go func() { started <- k.start(restore) }()
	if err := <-k.mounted; err != nil {
		return err
	}
	return <-started
}
