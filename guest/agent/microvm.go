package agent

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/rouse-vm/rouse/guest/protocol"
)

// microVM is a kernel of Linux, on a machine of its own.
type microVM struct {
	*network
	random int // /dev/urandom
}

func openMicroVM() (kernel, *port, error) {
	if err := prepare(); err != nil {
		return nil, nil, err
	}
	random, err := unix.Open("/dev/urandom", unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, nil, fmt.Errorf("open /dev/urandom: %w", err)
	}
	network, err := openNetwork()
	if err != nil {
		return nil, nil, err
	}
	port, err := openPort()
	return &microVM{network, random}, port, err
}

// refresh sets the clock, mixes the seed into the kernel's pool and rekeys its generator at once.
func (m *microVM) refresh(request *protocol.Resume) error {
	now := unix.NsecToTimespec(request.Time.UnixNano())
	if _, _, errno := unix.RawSyscall(unix.SYS_CLOCK_SETTIME, unix.CLOCK_REALTIME, uintptr(unsafe.Pointer(&now)), 0); errno != 0 {
		return fmt.Errorf("set the clock: %w", errno)
	}
	// struct rand_pool_info: bits of entropy, bytes of data, the data.
	var info [8 + len(request.Seed)]byte
	binary.NativeEndian.PutUint32(info[0:], 8*uint32(len(request.Seed)))
	binary.NativeEndian.PutUint32(info[4:], uint32(len(request.Seed)))
	copy(info[8:], request.Seed[:])
	for _, call := range []uintptr{unix.RNDADDENTROPY, unix.RNDRESEEDCRNG} {
		if _, _, errno := unix.RawSyscall(unix.SYS_IOCTL, uintptr(m.random), call, uintptr(unsafe.Pointer(&info))); errno != 0 {
			return fmt.Errorf("reseed the kernel: %w", errno)
		}
	}
	return nil
}

func (m *microVM) isConnected() bool { return m.hasNIC }

func (*microVM) resetConnections(match func(local, remote netip.Addr) bool) error {
	return resetConnections(match)
}

func (*microVM) mountDisk() (string, error) {
	// The disk was made with its inode tables known to be zero. With redirect_dir, a
	// folder of the image can be renamed.
	return "redirect_dir=on", mount{diskDevice, "/disk", "ext4", unix.MS_NOATIME, "discard,noinit_itable"}.do()
}

// closeDisk freezes the file system, which empties its journal. It cannot really
// be unmounted while it is the root.
func (*microVM) closeDisk(disk *os.File) error {
	const fifreeze = 0xc0045877
	if err := unix.IoctlSetInt(int(disk.Fd()), fifreeze, 0); err != nil && !errors.Is(err, unix.EBUSY) {
		return fmt.Errorf("freeze the disk: %w", err)
	}
	return nil
}
