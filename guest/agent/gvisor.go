package agent

import (
	"bytes"
	"errors"
	"net/netip"
	"os"

	"golang.org/x/sys/unix"

	"github.com/rouse-vm/rouse/guest/protocol"
)

// sentry is gVisor's kernel. The host has mounted the image and the disk, and gives each
// new or restored sentry its address. Its clock and its random bytes are the host's own,
// so no copy of it can share them, and a restored one has no connections over its NIC.
type sentry struct{}

func openSentry() (kernel, *port, error) {
	if err := prepareDevices(); err != nil {
		return nil, nil, err
	}
	in, inErr := openStandard(unix.Stdin)
	out, outErr := openStandard(unix.Stdout)
	return sentry{}, &port{in: in, out: out}, errors.Join(inErr, outErr)
}

// openStandard opens one direction of the channel.
func openStandard(fd int) (int, error) {
	own, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
	return own, errors.Join(err, unix.SetNonblock(own, true))
}

// refresh puts back the host name, which a restore clears.
func (sentry) refresh(request *protocol.Resume) error {
	return os.NewSyscallError("set the host name", unix.Sethostname([]byte(request.Hostname)))
}

func (sentry) isConnected() bool {
	devices, _ := os.ReadFile("/proc/net/dev")
	return bytes.Contains(devices, []byte(nic+":"))
}

func (sentry) setAddress(netip.Addr) error                                { return nil }
func (sentry) resetConnections(func(local, remote netip.Addr) bool) error { return nil }

// mountDisk has the overlay keep its marks in attributes that the host can store.
func (sentry) mountDisk() (string, error) {
	// gVisor's sync reaches only files that are open or were used last, so this one is never closed.
	if _, err := unix.Open("/disk/"+protocol.GVisorBarrier, unix.O_WRONLY|unix.O_CLOEXEC, 0); err != nil {
		return "", os.NewSyscallError("open the disk's barrier", err)
	}
	return "userxattr", nil
}

func (sentry) closeDisk(*os.File) error {
	unix.Sync()
	return nil
}
