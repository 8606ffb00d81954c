package netns

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"runtime"
	"sync/atomic"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// Host is another machine: a network namespace joined to ours by a veth pair. Guests
// may never reach the addresses of the machine that they run on, so their origins and
// their upstream DNS listen on one of these. Its methods are safe for concurrent use.
type Host struct {
	namespace *os.File
	link      netlink.Link // our end
	gateway   netip.Addr   // its end
}

// Hosts and addresses are never given twice, so tests can run side by side.
var hostsMade, addressesMade atomic.Uint32

// NewHost makes a host, which has no address but that of its link.
func NewHost() (_ *Host, err error) {
	if err := Check(); err != nil {
		return nil, err
	}
	n := hostsMade.Add(1)
	near := netip.AddrFrom4([4]byte{10, 250, byte(n >> 6), byte(n<<2) + 1})
	h := &Host{gateway: near.Next()}
	if err := onOwnThread(func() (err error) {
		if err = unix.Unshare(unix.CLONE_NEWNET); err == nil {
			h.namespace, err = os.Open("/proc/thread-self/ns/net")
		}
		return err
	}); err != nil {
		return nil, fmt.Errorf("make a network namespace: %w", err)
	}
	pair := netlink.NewVeth(netlink.NewLinkAttrs())
	pair.Name, pair.PeerName, pair.PeerNamespace = fmt.Sprint("host", n), "uplink", netlink.NsFd(h.namespace.Fd())
	h.link = pair
	if err = netlink.LinkAdd(pair); err == nil {
		err = errors.Join(raise(pair, near), h.Do(func() error {
			uplink, err := netlink.LinkByName(pair.PeerName)
			if err != nil {
				return err
			}
			return errors.Join(netlink.LinkSetUp(loopback()), raise(uplink, h.gateway))
		}))
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("link two network namespaces: %w", err), h.Close())
	}
	return h, nil
}

// HostFor is NewHost for a test, with which it is closed.
func HostFor(tb testing.TB) *Host {
	tb.Helper()
	h, err := NewHost()
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() {
		if err := h.Close(); err != nil {
			tb.Error(err)
		}
	})
	return h
}

func raise(link netlink.Link, addr netip.Addr) error {
	return errors.Join(netlink.AddrAdd(link, &netlink.Addr{IPNet: block(addr, 30)}), netlink.LinkSetUp(link))
}

func block(addr netip.Addr, bits int) *net.IPNet {
	return &net.IPNet{IP: addr.AsSlice(), Mask: net.CIDRMask(bits, 32)}
}

// NewAddress gives the host an address that looks public, and that exists only here.
func (h *Host) NewAddress() (netip.Addr, error) {
	n := addressesMade.Add(1) - 1
	addr := netip.AddrFrom4([4]byte{44, 200, byte(n / 250), byte(n%250) + 1})
	return addr, h.Add(addr)
}

// Add gives the host an IPv4 address of the caller's choice, and us a route to it.
func (h *Host) Add(addr netip.Addr) error {
	err := h.Do(func() error { return netlink.AddrAdd(loopback(), &netlink.Addr{IPNet: block(addr, 32)}) })
	if err == nil {
		err = netlink.RouteAdd(&netlink.Route{LinkIndex: h.link.Attrs().Index, Dst: block(addr, 32), Gw: h.gateway.AsSlice()})
	}
	if err != nil {
		return fmt.Errorf("add the address %s: %w", addr, err)
	}
	return nil
}

// Do runs f on the host: the sockets that it opens and the programs that it starts
// are there for good. Goroutines that it starts are not. Its thread ends with it, so
// a program must not be given a Pdeathsig unless f waits for it.
func (h *Host) Do(f func() error) error {
	return onOwnThread(func() error {
		if err := unix.Setns(int(h.namespace.Fd()), unix.CLONE_NEWNET); err != nil {
			return err
		}
		return f()
	})
}

// Listen listens for TCP on one of the host's addresses, as in "44.200.0.1:443".
func (h *Host) Listen(address string) (listener net.Listener, err error) {
	err = h.Do(func() (err error) { listener, err = net.Listen("tcp4", address); return err })
	return listener, err
}

// ListenPacket is Listen for UDP.
func (h *Host) ListenPacket(address string) (conn net.PacketConn, err error) {
	err = h.Do(func() (err error) { conn, err = net.ListenPacket("udp4", address); return err })
	return conn, err
}

// Close cuts the link, and with it the routes to the host's addresses.
func (h *Host) Close() error { return errors.Join(netlink.LinkDel(h.link), h.namespace.Close()) }

// onOwnThread runs f on a thread that nothing else uses afterwards. That is never the
// main thread, whose namespace /proc shows as the whole process's.
func onOwnThread(f func() error) error {
	result := make(chan error)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() == os.Getpid() {
			defer runtime.UnlockOSThread()
			result <- onOwnThread(f)
			return
		}
		result <- f()
	}()
	return <-result
}
