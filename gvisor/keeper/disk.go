package keeper

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// LoopControl hands out loop devices.
const LoopControl = "/dev/loop-control"

// mountDisk has the host's kernel mount the disk, so that its size holds and what is
// synced outlives the sandbox. The guest works on its files, and never sees its blocks.
// The loop device keeps the file open, and so its lock, until the last mount has gone.
func (k *keeper) mountDisk(file *os.File) error {
	device, err := attach(file)
	if err != nil {
		return fmt.Errorf("put the disk on a loop device: %w", err)
	}
	defer device.Close()
	const flags = unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOATIME
	// gVisor's sync is an fsync of the files that it has used last. Without delayed allocation,
	// the journal commit for those takes along all that was added to any other.
	const options = "nodelalloc,data=ordered,discard,noinit_itable,errors=remount-ro"
	if err := unix.Mount(device.Name(), diskDir, "ext4", flags, options); err != nil {
		return fmt.Errorf("mount the disk: %w", err)
	}
	if k.disk, err = os.Open(diskDir); err != nil {
		return err
	}
	var top unix.Stat_t
	if err := unix.Fstat(int(k.disk.Fd()), &top); err != nil || top.Uid != 0 {
		return err
	}
	return k.disk.Chown(firstID, firstID)
}

// AwaitDisk returns once no keeper has a disk mounted.
func AwaitDisk(path string) {
	if file, err := lockDisk(path); err == nil {
		_ = unix.Flock(int(file.Fd()), unix.LOCK_UN)
		_ = file.Close()
	}
}

func lockDisk(path string) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		err = unix.Flock(int(file.Fd()), unix.LOCK_EX)
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// attach returns a loop device that frees itself when it is no longer used.
func attach(file *os.File) (*os.File, error) {
	control, err := os.OpenFile(LoopControl, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	defer control.Close()
	config := unix.LoopConfig{Fd: uint32(file.Fd()), Info: unix.LoopInfo64{Flags: unix.LO_FLAGS_AUTOCLEAR}}
	// Each try that fails lost the device to another, so this allows for that many at once.
	for range 4096 {
		number, err := unix.IoctlRetInt(int(control.Fd()), unix.LOOP_CTL_GET_FREE)
		if err != nil {
			return nil, err
		}
		device, err := os.OpenFile(fmt.Sprintf("/dev/loop%d", number), os.O_RDWR, 0)
		if err == nil {
			if err = unix.IoctlLoopConfigure(int(device.Fd()), &config); err == nil {
				return device, nil
			}
			_ = device.Close()
		}
		if !errors.Is(err, unix.EBUSY) && !errors.Is(err, unix.ENXIO) {
			return nil, err
		}
	}
	return nil, unix.EBUSY
}
