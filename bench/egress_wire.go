package main

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/rouse-vm/rouse/egress/control"
	"github.com/rouse-vm/rouse/internal/testbed"
	"github.com/rouse-vm/rouse/internal/testbed/netns"
	"github.com/rouse-vm/rouse/internal/unixsock"
)

// An emulated guest is far slower than any proxy or resolver, and would hide both
// sides. So these rows' guests are network namespaces with a tap device, whose
// frames this program moves as a VMM does: to rouse-egress's socket for our side,
// and to a tap device of the host for the baseline, as QEMU's tap backend would.
var (
	tapGuest   = netip.MustParseAddr("10.88.0.2")
	tapGateway = netip.MustParseAddr("10.88.0.1")
)

const (
	tapMTU   = 65520
	maxFrame = 68 << 10
)

// openTap makes a device in the thread's namespace, with an address and a route.
func openTap(own netip.Addr, route netip.Prefix) (*os.File, error) {
	fd, err := unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, fmt.Errorf("/dev/net/tun: %w", err)
	}
	request, _ := unix.NewIfreq("tap0")
	request.SetUint16(unix.IFF_TAP | unix.IFF_NO_PI)
	attachErr := unix.IoctlIfreq(fd, unix.TUNSETIFF, request)
	tap := os.NewFile(uintptr(fd), "tap0")
	link, err := netlink.LinkByName("tap0")
	if err != nil {
		return nil, errors.Join(attachErr, err, tap.Close())
	}
	block := func(p netip.Prefix) *net.IPNet {
		return &net.IPNet{IP: p.Addr().AsSlice(), Mask: net.CIDRMask(p.Bits(), 32)}
	}
	return tap, errors.Join(
		netlink.LinkSetHardwareAddr(link, net.HardwareAddr{0x52, 0x54, 0, 0, 0, 2}),
		netlink.LinkSetMTU(link, tapMTU), netlink.LinkSetARPOff(link), netlink.LinkSetUp(link),
		netlink.AddrAdd(link, &netlink.Addr{IPNet: block(netip.PrefixFrom(own, 32))}),
		netlink.RouteAdd(&netlink.Route{LinkIndex: link.Attrs().Index, Dst: block(route), Scope: netlink.SCOPE_LINK}),
	)
}

func (r *rig) newTapGuest() (guest *netns.Host, tap *os.File, err error) {
	if guest, err = netns.NewHost(); err != nil {
		return nil, nil, err
	}
	r.undo = append(r.undo, guest.Close)
	err = guest.Do(func() (err error) {
		tap, err = openTap(tapGuest, netip.MustParsePrefix("0.0.0.0/0"))
		return err
	})
	if err == nil {
		r.undo = append(r.undo, tap.Close)
	}
	return guest, tap, err
}

// guestOfHost is a guest that reaches the host's programs at tapGateway.
func (r *rig) guestOfHost() (*netns.Host, error) {
	guest, inner, err := r.newTapGuest()
	if err != nil {
		return nil, err
	}
	outer, err := openTap(tapGateway, netip.PrefixFrom(tapGuest, 32))
	if err != nil {
		return nil, err
	}
	r.undo = append(r.undo, outer.Close)
	go moveFrames(outer, inner, 0)
	go moveFrames(inner, outer, 0)
	return guest, nil
}

// guestOfRouse is a guest whose NIC ends in a rouse-egress of its own.
func (r *rig) guestOfRouse(ctx context.Context, dir string, upstream netip.AddrPort) (*netns.Host, error) {
	guest, tap, err := r.newTapGuest()
	if err != nil {
		return nil, err
	}
	bin, binErr := testbed.Bin()
	controlPath, nicPath := filepath.Join(dir, "control"), filepath.Join(dir, "nic")
	controlSocket, controlErr := unixsock.ListenFile(controlPath)
	nicSocket, err := unixsock.ListenFile(nicPath)
	if err := errors.Join(binErr, controlErr, err); err != nil {
		return nil, err
	}
	defer controlSocket.Close()
	defer nicSocket.Close()
	daemon := exec.Command(filepath.Join(bin, "rouse-egress"), "--socket-fd=3", "--dns-upstream", upstream.String())
	daemon.ExtraFiles, daemon.Stderr = []*os.File{controlSocket}, os.Stderr
	if err := r.keepRunning(daemon); err != nil {
		return nil, err
	}
	client, err := control.Dial(ctx, controlPath, nil)
	if err != nil {
		return nil, err
	}
	defer client.Close()
	listener, err := net.FileListener(nicSocket)
	if err != nil {
		return nil, err
	}
	defer listener.Close()
	if err := client.Put(ctx, control.Sandbox{ID: "bench", Address: tapGuest, Policy: originOnly, NIC: nicPath}); err != nil {
		return nil, err
	}
	wire, err := listener.Accept()
	if err != nil {
		return nil, err
	}
	r.undo = append(r.undo, wire.Close)
	go moveFrames(wire, tap, 4)
	go unframe(tap, wire)
	return guest, nil
}

// moveFrames writes each frame by itself, after its length if prefix is 4.
func moveFrames(to io.Writer, tap *os.File, prefix int) {
	for buffer := make([]byte, 4+maxFrame); ; {
		n, err := tap.Read(buffer[4:])
		if err != nil {
			return
		}
		binary.BigEndian.PutUint32(buffer, uint32(n))
		_, _ = to.Write(buffer[4-prefix : 4+n])
	}
}

func unframe(tap *os.File, wire io.Reader) {
	for r := bufio.NewReaderSize(wire, 4+maxFrame); ; {
		prefix, err := r.Peek(4)
		if err != nil {
			return
		}
		frame, err := r.Peek(4 + int(binary.BigEndian.Uint32(prefix)))
		if err != nil {
			return
		}
		_, _ = tap.Write(frame[4:])
		_, _ = r.Discard(len(frame))
	}
}

// blockingConn is a socket outside Go's poller, for a client that has a thread to itself.
type blockingConn struct {
	net.Conn // nil: only Read, Write and Close are used
	file     *os.File
}

func dialBlocking(kind int, to netip.AddrPort) (net.Conn, error) {
	fd, err := unix.Socket(unix.AF_INET, kind|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	conn := blockingConn{file: os.NewFile(uintptr(fd), to.String())}
	_ = unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_NODELAY, 1)
	_ = unix.SetsockoptTimeval(fd, unix.SOL_SOCKET, unix.SO_RCVTIMEO, &unix.Timeval{Sec: 10})
	_ = unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_SYNCNT, 3)
	if err := unix.Connect(fd, &unix.SockaddrInet4{Addr: to.Addr().As4(), Port: int(to.Port())}); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return conn, nil
}

func (c blockingConn) Read(p []byte) (int, error)  { return c.file.Read(p) }
func (c blockingConn) Write(p []byte) (int, error) { return c.file.Write(p) }
func (c blockingConn) Close() error                { return c.file.Close() }
