package vmm

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/rouse-vm/rouse/ignite/inject"
	"github.com/rouse-vm/rouse/ignite/memory"
	"github.com/rouse-vm/rouse/internal/driver"
	"github.com/rouse-vm/rouse/internal/driver/process"
)

// Spare is a VMM that was started on a throwaway disk and memory image, and can take
// on another folder's.
type Spare struct {
	*VMM
	disk string
	// devices is what Load reads. Only a spare that has never run can do that.
	devices *os.File
	diskFDs []uint64 // set by Shed

	// An emulated spare has the rest: see forget, newSnapshotDisk and KeepTranslations.
	writer, snapshot *os.File
	code             *memory.Code
}

// SpawnSpare is Spawn for a spare.
func SpawnSpare(ctx context.Context, config Config) (*Spare, error) {
	s := &Spare{disk: config.Disk}
	if err := s.spawn(ctx, config); err != nil {
		s.release()
		return nil, err
	}
	return s, nil
}

func (s *Spare) spawn(ctx context.Context, config Config) (err error) {
	if s.devices, err = memoryFile(config.Devices); err != nil {
		return err
	}
	if config.KVM {
		s.VMM, err = spawn(ctx, config, s.devices, nil)
		return err
	}
	if s.snapshot, err = newSnapshotDisk(); err != nil {
		return err
	}
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return err
	}
	s.writer = os.NewFile(uintptr(pair[0]), "qtest")
	theirs := os.NewFile(uintptr(pair[1]), "qtest")
	defer theirs.Close()
	s.VMM, err = spawn(ctx, config, s.devices, []string{
		"-chardev", fmt.Sprintf("socket,id=writer,fd=%d", writerFD), "-object", "qtest,id=test,chardev=writer,log=none",
		"-add-fd", fmt.Sprintf("fd=%d,set=%[1]d", snapshotFD),
		"-blockdev", "qcow2,node-name=" + snapshotName + ",cache.no-flush=on,file.driver=file,file.locking=off,file.filename=" + fdPath(snapshotFD),
	}, theirs, s.snapshot)
	return err
}

// Shed deletes the spare's own disk and memory image, which leaves it ready for TakeOn.
func (s *Spare) Shed() error {
	disk, err := os.Stat(s.disk)
	if err != nil {
		return err
	}
	links, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", s.PID()))
	for _, link := range links {
		if info, err := os.Stat(link); err == nil && os.SameFile(info, disk) {
			fd, _ := strconv.ParseUint(filepath.Base(link), 10, 31)
			s.diskFDs = append(s.diskFDs, fd)
		}
	}
	if len(s.diskFDs) == 0 {
		return errors.New("the VMM does not have its disk open")
	}
	return errors.Join(os.Truncate(s.disk, 0), os.Remove(s.disk), memory.Delete(s.dir))
}

// TakeOn makes the spare the VMM of another folder, with that folder's guest loaded
// and paused. If it fails, the spare is closed.
func (s *Spare) TakeOn(ctx context.Context, dir, disk string, delta *memory.Delta, devices []byte) (*VMM, error) {
	err := s.moveTo(dir)
	if err == nil {
		err = s.swapFiles(ctx, disk, delta)
	}
	if err == nil {
		err = s.loadGuest(ctx, delta, devices)
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	go s.release()
	return s.VMM, nil
}

func (s *Spare) loadGuest(ctx context.Context, delta *memory.Delta, devices []byte) error {
	if s.code == nil {
		if _, err := s.devices.WriteAt(devices, 0); err != nil {
			return err
		}
		return s.Load(ctx, delta)
	}
	if err := delta.Apply(s.RAM); err != nil {
		return err
	}
	return s.loadKeeping(ctx, devices)
}

// moveTo starts with the lock, so that after a crash the spare is always found in one of the folders.
func (s *Spare) moveTo(dir string) error {
	if held, err := process.IsHeld(filepath.Join(dir, lockFile)); held || err != nil {
		return errors.Join(errors.New("another VMM may be running this sandbox"), err)
	}
	for _, name := range []string{lockFile, controlSocket, channelSocket, nicSocket} {
		if err := os.Rename(filepath.Join(s.dir, name), filepath.Join(dir, name)); err != nil {
			return err
		}
	}
	s.dir = dir
	return nil
}

// swapFiles puts the folder's base and disk in the place of the spare's.
func (s *Spare) swapFiles(ctx context.Context, diskPath string, delta *memory.Delta) error {
	var files fileList
	defer files.close()
	files.add(memory.OpenBase(s.dir))
	files.add(os.OpenFile(diskPath, os.O_RDWR, 0))
	if files.err != nil {
		return files.err
	}
	base, disk := files.open[0], files.open[1]
	if info, err := disk.Stat(); err != nil || info.Size() != driver.DiskSize {
		return errors.Join(errors.New("the disk is of another size"), err)
	}
	if s.code != nil {
		stale, err := s.code.Stale(base, delta)
		if err == nil {
			err = s.forget(ctx, stale)
		}
		if err != nil {
			return err
		}
	}
	diskFD, err := s.Control.Give(ctx, disk)
	if err != nil {
		return err
	}
	var calls []inject.Call
	for _, fd := range s.diskFDs {
		calls = append(calls, inject.Call{Number: unix.SYS_DUP2, Args: [6]uint64{diskFD, fd}})
	}
	return s.remap(ctx, base, calls...)
}

// Close ends a spare that has taken on no guest.
func (s *Spare) Close() {
	s.VMM.Close()
	s.release()
}

func (s *Spare) release() {
	_, _, _ = s.devices.Close(), s.writer.Close(), s.snapshot.Close()
	if s.code != nil {
		s.code.Close()
	}
}
