// Package nic is the far end of one guest's network card. It reads Ethernet
// frames from the VMM's socket, each after a 4-byte big-endian length, and turns
// them into TCP connections and UDP datagrams. It knows nothing of policy, and
// opens no socket.
package nic

import (
	"bufio"
	"encoding/binary"
	"errors"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"

	"gvisor.dev/gvisor/pkg/tcpip/header"
)

// MTU is that of the guest's card.
const MTU = 65520

const (
	lengthSize = 4
	// maxFrame is the most that QEMU sends.
	maxFrame = 68 << 10
)

// ErrFraming says that the socket's bytes cannot be told apart as frames.
var ErrFraming = errors.New("a frame has a length that no card sends")

// Fault is why a packet was dropped before it became part of a flow.
type Fault int

// The faults.
const (
	Malformed Fault = iota
	ForgedSource
	UnknownProtocol
)

// Handler decides what becomes of a guest's traffic.
type Handler interface {
	// Address is the only source that the guest may use.
	Address() netip.Addr
	// Connect runs in a goroutine of its own, and must accept or refuse r.
	Connect(r *Request)
	// Datagram must not block, nor keep the payload.
	Datagram(n *NIC, d Datagram)
	// Dropped is told the packet's destination, if it has one.
	Dropped(fault Fault, to netip.Addr)
}

// Counters count the bytes of frames. NICs may share them.
type Counters struct{ FromGuest, ToGuest atomic.Uint64 }

// NIC is one connection to a VMM.
type NIC struct {
	socket   *net.UnixConn
	handler  Handler
	counters *Counters
	out      outbox

	mu     sync.Mutex
	tcp    atomic.Pointer[tcpStack] // made when first needed, since many guests never send
	closed bool
}

// New takes over socket. Nothing is read from it until Run.
func New(socket *net.UnixConn, handler Handler, counters *Counters) *NIC {
	n := &NIC{socket: socket, handler: handler, counters: counters}
	n.out.open(socket, &counters.ToGuest)
	return n
}

// Run serves the guest until the socket ends or Close is called.
func (n *NIC) Run() error {
	r := bufio.NewReaderSize(n.socket, lengthSize+maxFrame)
	// Replies are held while more frames are at hand, so that one write carries many.
	peek := func(size int) ([]byte, error) {
		if r.Buffered() < size {
			n.out.hold(false)
			defer n.out.hold(true)
		}
		return r.Peek(size)
	}
	for {
		prefix, err := peek(lengthSize)
		if err != nil {
			return err
		}
		size := binary.BigEndian.Uint32(prefix)
		if size < header.EthernetMinimumSize || size > maxFrame {
			return ErrFraming
		}
		frame, err := peek(lengthSize + int(size))
		if err != nil {
			return err
		}
		n.counters.FromGuest.Add(uint64(size))
		n.receive(frame[lengthSize:])
		_, _ = r.Discard(len(frame))
	}
}

// Close ends the socket and every TCP connection.
func (n *NIC) Close() {
	n.socket.Close()
	n.mu.Lock()
	defer n.mu.Unlock()
	if s := n.tcp.Swap(nil); s != nil {
		s.close()
	}
	n.closed = true
}

func (n *NIC) receive(frame []byte) {
	if header.Ethernet(frame).Type() != header.IPv4ProtocolNumber {
		n.handler.Dropped(UnknownProtocol, netip.Addr{})
		return
	}
	ip := header.IPv4(frame[header.EthernetMinimumSize:])
	if !ip.IsValid(len(ip)) || !ip.IsChecksumValid() {
		n.handler.Dropped(Malformed, netip.Addr{})
		return
	}
	ip = ip[:ip.TotalLength()]
	from, to := toAddr(ip.SourceAddress()), toAddr(ip.DestinationAddress())
	protocol, whole := ip.TransportProtocol(), !ip.More() && ip.FragmentOffset() == 0
	switch {
	case from != n.handler.Address():
		n.handler.Dropped(ForgedSource, to)
		// A fork's inherited connections have its parent's address.
		if protocol == header.TCPProtocolNumber && whole {
			n.reset(ip)
		}
	case protocol == header.UDPProtocolNumber && whole:
		n.receiveUDP(from, to, ip.Payload(), ip.Flags()&header.IPv4FlagDontFragment != 0)
	case protocol == header.UDPProtocolNumber || protocol == header.TCPProtocolNumber:
		if s := n.stack(); s != nil {
			s.inject(ip)
		}
	case ip.FragmentOffset() == 0 && !isICMPError(ip):
		n.handler.Dropped(UnknownProtocol, to)
		n.unreachable(ip, header.ICMPv4AdminProhibited, 0)
	}
}

func (n *NIC) receiveUDP(from, to netip.Addr, udp header.UDP, dontFragment bool) {
	if len(udp) < header.UDPMinimumSize || udp.Length() < header.UDPMinimumSize || int(udp.Length()) > len(udp) {
		n.handler.Dropped(Malformed, to)
		return
	}
	n.handler.Datagram(n, Datagram{
		Ends:    Ends{netip.AddrPortFrom(from, udp.SourcePort()), netip.AddrPortFrom(to, udp.DestinationPort())},
		Payload: udp[header.UDPMinimumSize:udp.Length()], DontFragment: dontFragment,
	})
}

func isICMPError(ip header.IPv4) bool {
	icmp := header.ICMPv4(ip.Payload())
	return ip.TransportProtocol() == header.ICMPv4ProtocolNumber && len(icmp) > 0 && icmp.Type() != header.ICMPv4Echo
}
