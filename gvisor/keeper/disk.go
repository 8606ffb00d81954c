package keeper

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/rouse-vm/rouse/guest/protocol"
)

// LoopControl hands out loop devices.
const LoopControl = "/dev/loop-control"

// mountDisk mounts the disk, so that its size holds and what is synced outlives the sandbox.
// The guest works on its files, and never sees its blocks.
func (k *keeper) mountDisk() (err error) {
	if k.User != nil {
		err = k.askForDisk()
	} else {
		err = mountOnLoop(k.path(k.Disk))
	}
	if err != nil {
		return err
	}
	disk, err := os.Open(diskDir)
	if err != nil {
		return err
	}
	k.disk.Store(disk)
	var point unix.Stat_t
	const barrierFile = diskDir + "/" + protocol.GVisorBarrier
	if errors.Is(unix.Lstat(barrierFile, &point), unix.ENOENT) {
		// The disk is new.
		err = errors.Join(disk.Chown(firstID, firstID), os.WriteFile(barrierFile, nil, 0o600))
	}
	if err == nil {
		err = unix.MoveMount(k.barrier, "", unix.AT_FDCWD, barrierFile, unix.MOVE_MOUNT_F_EMPTY_PATH)
	}
	if err != nil {
		return fmt.Errorf("prepare the disk: %w", err)
	}
	return nil
}

// settle writes all that the host has cached of the disk to its file, and syncs that.
func (k *keeper) settle() error {
	disk := k.disk.Load()
	if err := unix.Syncfs(int(disk.Fd())); err != nil || k.User == nil {
		return err
	}
	// FUSE does not pass a syncfs on, and fuse2fs makes any fsync one of everything.
	return disk.Sync()
}

// mountOnLoop has the host's kernel mount a disk. The loop device keeps the file open, and
// so its lock, until the last mount has gone.
func mountOnLoop(path string) error {
	file, err := lockDisk(path)
	if err != nil {
		return err
	}
	defer file.Close()
	device, err := attach(file)
	if err != nil {
		return fmt.Errorf("put the disk on a loop device: %w", err)
	}
	defer device.Close()
	const flags = unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOATIME
	if err := unix.Mount(device.Name(), diskDir, "ext4", flags, "discard,noinit_itable,errors=remount-ro"); err != nil {
		return fmt.Errorf("mount the disk: %w", err)
	}
	return nil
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
