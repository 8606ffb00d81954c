package keeper

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"
)

// FUSE is the device through which a process serves a file system.
const FUSE = "/dev/fuse"

// The parts that we use of the kernel's FUSE protocol.
const (
	opGetattr   = 3
	opOpen      = 14
	opRelease   = 18
	opFsync     = 20
	opInit      = 26
	opInterrupt = 36

	requestHeaderSize = 40
	// minReadBuffer is the least that the kernel will write a request to.
	minReadBuffer = 8192
)

// barrier is a file system of one empty file, whose fsync syncs the whole disk.
//
// gVisor makes a guest's sync or syncfs an fsync of the files that it has open, which are
// only those used last. The agent keeps this one open, so that the others are synced too.
type barrier struct {
	device int
	sync   func() error
}

// openBarrier starts to serve one, and returns a mount that has yet to be put anywhere.
func openBarrier(sync func() error) (mount int, err error) {
	device, err := unix.Open(FUSE, unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return 0, fmt.Errorf("open %s: %w", FUSE, err)
	}
	config, err := unix.Fsopen("fuse", unix.FSOPEN_CLOEXEC)
	if err == nil {
		defer unix.Close(config)
		err = errors.Join(
			unix.FsconfigSetString(config, "fd", fmt.Sprint(device)), unix.FsconfigSetString(config, "rootmode", "100000"),
			unix.FsconfigSetString(config, "user_id", "0"), unix.FsconfigSetString(config, "group_id", "0"),
			unix.FsconfigSetFlag(config, "allow_other"), unix.FsconfigCreate(config))
	}
	if err == nil {
		mount, err = unix.Fsmount(config, unix.FSMOUNT_CLOEXEC, unix.MOUNT_ATTR_NOSUID|unix.MOUNT_ATTR_NODEV|unix.MOUNT_ATTR_NOEXEC)
	}
	if err != nil {
		return 0, fmt.Errorf("make a FUSE file system: %w", err)
	}
	go barrier{device, sync}.serve()
	return mount, nil
}

// serve takes one request at a time. The kernel wrote their headers, and no more of them is read.
func (b barrier) serve() {
	request := make([]byte, minReadBuffer)
	for {
		size, err := unix.Read(b.device, request)
		if errors.Is(err, unix.EINTR) || errors.Is(err, unix.ENOENT) {
			continue
		} else if size < requestHeaderSize {
			return
		}
		op, unique := binary.NativeEndian.Uint32(request[4:]), request[8:16]
		if op != opInterrupt {
			body, errno := b.carryOut(op)
			_, _ = unix.Write(b.device, slices.Concat(words(16+uint32(len(body)), -uint32(errno)), unique, body))
		}
	}
}

func (b barrier) carryOut(op uint32) ([]byte, unix.Errno) {
	switch op {
	case opInit:
		// struct fuse_init_out: version 7.22, and writes of a page.
		return words(7, 22, 0, 0, 0, 4096), 0
	case opGetattr:
		// struct fuse_attr_out: true for ever, of inode 1, which is the guest's root's.
		return slices.Concat(words(1<<31, 0, 0, 0, 1, 0), make([]byte, 52), words(unix.S_IFREG|0o600, 1, firstID, firstID, 0, 0, 0)), 0
	case opOpen:
		return make([]byte, 16), 0
	case opRelease:
		return nil, 0
	case opFsync:
		if b.sync() != nil {
			return nil, unix.EIO
		}
		return nil, 0
	}
	return nil, unix.ENOSYS
}

func words(values ...uint32) (b []byte) {
	for _, value := range values {
		b = binary.NativeEndian.AppendUint32(b, value)
	}
	return b
}
