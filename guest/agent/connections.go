package agent

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"syscall"

	"golang.org/x/sys/unix"
)

// connection is a TCP socket as sock_diag names it.
type connection struct {
	family byte
	// id is struct inet_diag_sockid: two ports, two addresses of 16 bytes, and more.
	id [48]byte
}

func (c connection) address(at int) netip.Addr {
	if c.family == unix.AF_INET {
		return netip.AddrFrom4([4]byte(c.id[at:]))
	}
	return netip.AddrFrom16([16]byte(c.id[at:])).Unmap()
}

// request is a netlink header and struct inet_diag_req_v2.
func (c connection) request(kind, flags uint16) []byte {
	const allButIdle = ^uint32(1<<unix.BPF_TCP_LISTEN | 1<<unix.BPF_TCP_TIME_WAIT | 1<<unix.BPF_TCP_CLOSE)
	b := binary.NativeEndian.AppendUint32(nil, uint32(unix.SizeofNlMsghdr+8+len(c.id)))
	b = binary.NativeEndian.AppendUint16(b, kind)
	b = binary.NativeEndian.AppendUint16(b, unix.NLM_F_REQUEST|flags)
	b = append(b, make([]byte, 8)...)
	b = append(b, c.family, unix.IPPROTO_TCP, 0, 0)
	return append(binary.NativeEndian.AppendUint32(b, allButIdle), c.id[:]...)
}

// resetConnections aborts the TCP connections that match. Their programs get ECONNABORTED.
func resetConnections(match func(local, remote netip.Addr) bool) error {
	socket, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, unix.NETLINK_SOCK_DIAG)
	if err != nil {
		return fmt.Errorf("list connections: %w", err)
	}
	defer unix.Close(socket)
	// An IPv6 socket can hold an IPv4 connection.
	four, err4 := listConnections(socket, unix.AF_INET)
	six, err6 := listConnections(socket, unix.AF_INET6)
	for _, c := range append(four, six...) {
		if match(c.address(4), c.address(20)) {
			// It may have ended meanwhile, so the answer is not read.
			_, _ = unix.Write(socket, c.request(unix.SOCK_DESTROY, 0))
		}
	}
	return errors.Join(err4, err6)
}

func listConnections(socket int, family byte) (list []connection, err error) {
	if _, err := unix.Write(socket, connection{family: family}.request(unix.SOCK_DIAG_BY_FAMILY, unix.NLM_F_DUMP)); err != nil {
		return nil, err
	}
	// The kernel sends no more at once than the reader has asked for, or a page.
	buffer := make([]byte, 4096)
	for {
		n, err := unix.Read(socket, buffer)
		if err != nil {
			return list, err
		}
		messages, err := syscall.ParseNetlinkMessage(buffer[:n])
		if err != nil {
			return list, err
		}
		for _, m := range messages {
			switch m.Header.Type {
			case unix.NLMSG_DONE:
				return list, nil
			case unix.NLMSG_ERROR:
				return list, errors.New("the kernel does not list its connections")
			}
			// struct inet_diag_msg has the id after four bytes.
			list = append(list, connection{family, [48]byte(m.Data[4:])})
		}
	}
}
