package agent

import (
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

const nic = "eth0"

// network configures the guest's interfaces. The NIC's link has one other end, which
// takes every packet, so there is no ARP, DHCP or gateway.
type network struct {
	socket int
	hasNIC bool
}

// openNetwork raises the interfaces. Without an address they send nothing.
func openNetwork() (*network, error) {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	n := &network{socket: socket}
	if _, err := os.Stat("/sys/class/net/" + nic); err != nil {
		return n, n.raise("lo", unix.IFF_LOOPBACK)
	}
	n.hasNIC = true
	// A kernel may have no IPv6 at all.
	if err := os.WriteFile("/proc/sys/net/ipv6/conf/"+nic+"/disable_ipv6", []byte("1"), 0); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	return n, errors.Join(n.raise("lo", unix.IFF_LOOPBACK), n.raise(nic, unix.IFF_NOARP))
}

func (n *network) raise(device string, flags uint16) error {
	return n.configure(device, unix.SIOCSIFFLAGS, func(r *unix.Ifreq) error {
		r.SetUint16(flags | unix.IFF_UP | unix.IFF_RUNNING)
		return nil
	})
}

// setAddress replaces the sandbox's address. Without a NIC, loopback has it.
func (n *network) setAddress(address netip.Addr) error {
	device := "lo:0"
	if n.hasNIC {
		device = nic
	}
	err := errors.Join(
		n.configure(device, unix.SIOCSIFADDR, func(r *unix.Ifreq) error { return r.SetInet4Addr(address.AsSlice()) }),
		n.configure(device, unix.SIOCSIFNETMASK, func(r *unix.Ifreq) error { return r.SetInet4Addr([]byte{255, 255, 255, 255}) }),
	)
	if err != nil || !n.hasNIC {
		return err
	}
	return n.addDefaultRoute()
}

// addDefaultRoute restores the route that goes with the NIC's last address.
func (n *network) addDefaultRoute() error {
	anywhere := unix.RawSockaddrInet4{Family: unix.AF_INET}
	// struct rtentry
	route := struct {
		_                    uint64
		target, router, mask unix.RawSockaddrInet4
		flags                uint16
		_                    [3]uint64
		device               *byte
		_                    [3]uint64
	}{target: anywhere, mask: anywhere, flags: unix.RTF_UP, device: unsafe.StringData(nic + "\x00")}
	_, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(n.socket), unix.SIOCADDRT, uintptr(unsafe.Pointer(&route)))
	if errno != 0 && errno != unix.EEXIST {
		return fmt.Errorf("add the default route: %w", errno)
	}
	return nil
}

func (n *network) configure(device string, request uint, fill func(*unix.Ifreq) error) error {
	ifreq, err := unix.NewIfreq(device)
	if err == nil {
		err = fill(ifreq)
	}
	if err == nil {
		err = unix.IoctlIfreq(n.socket, request, ifreq)
	}
	if err != nil {
		return fmt.Errorf("configure %s: %w", device, err)
	}
	return nil
}
