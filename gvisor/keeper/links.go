package keeper

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"
)

const (
	mtu = 65520
	// The interfaces' indexes. Ours is above those that a kernel may put in a new namespace.
	loopbackIndex = 1
	nicIndex      = 100
)

// gateway is in the default route only because runsc wants one there.
var gateway = [4]byte{169, 254, 0, 1}

// makeLinks gives our network namespace the interfaces, address and route that runsc
// copies for the guest. They carry nothing. Without a NIC, loopback has the address.
func makeLinks(address netip.Addr, hasNIC bool) error {
	socket, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.NETLINK_ROUTE)
	if err != nil {
		return err
	}
	defer unix.Close(socket)
	const create = unix.NLM_F_CREATE
	err = request(socket, unix.RTM_NEWLINK, 0, linkUp(loopbackIndex))
	index := uint32(loopbackIndex)
	if hasNIC {
		index = nicIndex
		err = errors.Join(err, request(socket, unix.RTM_NEWLINK, create, linkUp(index),
			attribute(unix.IFLA_IFNAME, []byte("eth0\x00")), attribute(unix.IFLA_MTU, word(mtu)),
			attribute(unix.IFLA_NUM_TX_QUEUES, word(1)), attribute(unix.IFLA_NUM_RX_QUEUES, word(1)),
			attribute(unix.IFLA_LINKINFO, attribute(unix.IFLA_INFO_KIND, []byte("veth")))))
	}
	// struct ifaddrmsg
	err = errors.Join(err, request(socket, unix.RTM_NEWADDR, create, []byte{unix.AF_INET, 32, 0, 0}, word(index), attribute(unix.IFA_LOCAL, address.AsSlice())))
	if hasNIC {
		// struct rtmsg
		route := []byte{unix.AF_INET, 0, 0, 0, unix.RT_TABLE_MAIN, unix.RTPROT_STATIC, unix.RT_SCOPE_UNIVERSE, unix.RTN_UNICAST}
		err = errors.Join(err, request(socket, unix.RTM_NEWROUTE, create, route, word(unix.RTNH_F_ONLINK),
			attribute(unix.RTA_GATEWAY, gateway[:]), attribute(unix.RTA_OIF, word(index))))
	}
	if err != nil {
		return fmt.Errorf("make the guest's interfaces, which needs the kernel's veth driver: %w", err)
	}
	return nil
}

func word(n uint32) []byte { return binary.NativeEndian.AppendUint32(nil, n) }

// linkUp is a struct ifinfomsg.
func linkUp(index uint32) []byte {
	return slices.Concat(word(0), word(index), word(unix.IFF_UP), word(unix.IFF_UP))
}

func attribute(kind uint16, value []byte) []byte {
	b := binary.NativeEndian.AppendUint16(nil, uint16(unix.SizeofRtAttr+len(value)))
	b = append(binary.NativeEndian.AppendUint16(b, kind), value...)
	return append(b, make([]byte, -len(b)&3)...)
}

// request sends a netlink message, and returns the kernel's verdict.
func request(socket int, kind, flags uint16, parts ...[]byte) error {
	body := slices.Concat(parts...)
	b := binary.NativeEndian.AppendUint16(word(uint32(unix.SizeofNlMsghdr+len(body))), kind)
	b = binary.NativeEndian.AppendUint16(b, unix.NLM_F_REQUEST|unix.NLM_F_ACK|flags)
	if _, err := unix.Write(socket, slices.Concat(b, make([]byte, 8), body)); err != nil {
		return err
	}
	answer := make([]byte, 1024)
	if _, err := unix.Read(socket, answer); err != nil {
		return err
	}
	if code := int32(binary.NativeEndian.Uint32(answer[unix.SizeofNlMsghdr:])); code != 0 {
		return unix.Errno(-code)
	}
	return nil
}
