package egress_test

import (
	"bufio"
	"context"
	"encoding/binary"
	"io"
	"net"
	"net/netip"
	"path/filepath"
	"sync"
	"testing"

	"gvisor.dev/gvisor/pkg/buffer"
	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/adapters/gonet"
	"gvisor.dev/gvisor/pkg/tcpip/header"
	"gvisor.dev/gvisor/pkg/tcpip/link/channel"
	"gvisor.dev/gvisor/pkg/tcpip/network/ipv4"
	"gvisor.dev/gvisor/pkg/tcpip/stack"
	"gvisor.dev/gvisor/pkg/tcpip/transport/tcp"
	"gvisor.dev/gvisor/pkg/tcpip/transport/udp"

	"github.com/rouse-vm/rouse/egress/control"
	"github.com/rouse-vm/rouse/egress/nic"
	"github.com/rouse-vm/rouse/internal/unixsock"
)

// guest is a netstack behind a socket that behaves as QEMU's does.
type guest struct {
	control.Sandbox
	t     *testing.T
	stack *stack.Stack
	link  *channel.Endpoint
	// icmp has the ICMP messages that arrive, and resets the TCP resets.
	icmp   chan header.ICMPv4
	resets chan header.IPv4
	// paused is held while the VMM reads nothing.
	paused sync.Mutex

	mu   sync.Mutex
	wire net.Conn
}

func newGuest(t *testing.T, sandbox control.Sandbox, mtu uint32) *guest {
	t.Helper()
	sandbox.NIC = filepath.Join(t.TempDir(), "nic")
	g := &guest{
		Sandbox: sandbox, t: t, link: channel.New(4096, mtu, ""),
		icmp: make(chan header.ICMPv4, 16), resets: make(chan header.IPv4, 16),
		stack: stack.New(stack.Options{
			NetworkProtocols:   []stack.NetworkProtocolFactory{ipv4.NewProtocolWithOptions(ipv4.Options{AllowExternalLoopbackTraffic: true})},
			TransportProtocols: []stack.TransportProtocolFactory{tcp.NewProtocol, udp.NewProtocol},
		}),
	}
	own := tcpip.ProtocolAddress{Protocol: ipv4.ProtocolNumber, AddressWithPrefix: stackAddress(g.Address).WithPrefix()}
	if g.stack.CreateNIC(1, g.link) != nil || g.stack.AddProtocolAddress(1, own, stack.AddressProperties{}) != nil {
		t.Fatal("could not configure the guest")
	}
	g.stack.SetRouteTable([]tcpip.Route{{Destination: header.IPv4EmptySubnet, NIC: 1}})

	file := try(unixsock.ListenFile(g.NIC))(t)
	defer file.Close()
	listener := try(net.FileListener(file))(t)
	t.Cleanup(func() {
		listener.Close()
		g.stack.Close()
	})
	go serve(listener, g.receive)
	go func() {
		for packet := g.link.ReadContext(t.Context()); packet != nil; packet = g.link.ReadContext(t.Context()) {
			g.sendIP(packet.ToView().AsSlice())
			packet.DecRef()
		}
	}()
	return g
}

func (g *guest) receive(wire net.Conn) {
	g.mu.Lock()
	g.wire = wire
	g.mu.Unlock()
	for r := bufio.NewReader(wire); ; {
		var size uint32
		if binary.Read(r, binary.BigEndian, &size) != nil {
			return
		}
		frame := make([]byte, size)
		g.paused.Lock()
		_, err := io.ReadFull(r, frame)
		g.paused.Unlock()
		if err != nil {
			return
		}
		ip := header.IPv4(frame[header.EthernetMinimumSize:])
		if header.Ethernet(frame).DestinationAddress().String() != "52:54:00:00:00:02" || !ip.IsChecksumValid() {
			g.t.Errorf("a frame that a guest would drop: % x", frame[:34])
		}
		if ip.TransportProtocol() == header.ICMPv4ProtocolNumber {
			offer(g.icmp, ip.Payload())
		} else if ip.TransportProtocol() == header.TCPProtocolNumber && header.TCP(ip.Payload()).Flags().Contains(header.TCPFlagRst) {
			offer(g.resets, ip)
		}
		packet := stack.NewPacketBuffer(stack.PacketBufferOptions{Payload: buffer.MakeWithData(ip)})
		g.link.InjectInbound(ipv4.ProtocolNumber, packet)
		packet.DecRef()
	}
}

func offer[T any](c chan<- T, value T) {
	select {
	case c <- value:
	default:
	}
}

func (g *guest) connection() net.Conn {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.wire
}

func (g *guest) sendBytes(raw []byte) {
	if wire := g.connection(); wire != nil {
		_, _ = wire.Write(raw)
	}
}

func (g *guest) sendFrame(frame []byte) {
	g.sendBytes(append(binary.BigEndian.AppendUint32(nil, uint32(len(frame))), frame...))
}

func (g *guest) sendIP(packet []byte) {
	g.sendFrame(append(append(make([]byte, 12), 8, 0), packet...))
}

func ipPacket(from, to netip.Addr, protocol tcpip.TransportProtocolNumber, flags uint8, payload []byte) []byte {
	ip := header.IPv4(append(make([]byte, header.IPv4MinimumSize), payload...))
	ip.Encode(&header.IPv4Fields{
		TotalLength: uint16(len(ip)), TTL: 64, Flags: flags, Protocol: uint8(protocol), SrcAddr: stackAddress(from), DstAddr: stackAddress(to),
	})
	ip.SetChecksum(^ip.CalculateChecksum())
	return ip
}

func udpPacket(ends nic.Ends, flags uint8, payload []byte) []byte {
	datagram := header.UDP(append(make([]byte, header.UDPMinimumSize), payload...))
	datagram.Encode(&header.UDPFields{SrcPort: ends.Guest.Port(), DstPort: ends.Remote.Port(), Length: uint16(len(datagram))})
	return ipPacket(ends.Guest.Addr(), ends.Remote.Addr(), header.UDPProtocolNumber, flags, datagram)
}

func tcpPacket(ends nic.Ends, flags header.TCPFlags) []byte {
	segment := make(header.TCP, header.TCPMinimumSize)
	segment.Encode(&header.TCPFields{
		SrcPort: ends.Guest.Port(), DstPort: ends.Remote.Port(), SeqNum: 1000, AckNum: 2000, DataOffset: header.TCPMinimumSize, Flags: flags, WindowSize: 1000,
	})
	return ipPacket(ends.Guest.Addr(), ends.Remote.Addr(), header.TCPProtocolNumber, 0, segment)
}

func stackAddress(a netip.Addr) tcpip.Address { return tcpip.AddrFrom4(a.As4()) }

func full(a netip.AddrPort) tcpip.FullAddress {
	return tcpip.FullAddress{Addr: stackAddress(a.Addr()), Port: a.Port()}
}

func (g *guest) at(port uint16) netip.AddrPort { return netip.AddrPortFrom(g.Address, port) }

func (g *guest) dial(to netip.AddrPort) (*gonet.TCPConn, error) {
	ctx, cancel := context.WithTimeout(g.t.Context(), patience)
	defer cancel()
	conn, err := gonet.DialContextTCP(ctx, g.stack, full(to), ipv4.ProtocolNumber)
	if err == nil {
		bound(g.t, conn)
	}
	return conn, err
}

func (g *guest) connect(to netip.AddrPort) *gonet.TCPConn {
	g.t.Helper()
	return try(g.dial(to))(g.t)
}

func (g *guest) udp(to netip.AddrPort) *gonet.UDPConn {
	g.t.Helper()
	conn := try(gonet.DialUDP(g.stack, nil, new(full(to)), ipv4.ProtocolNumber))(g.t)
	bound(g.t, conn)
	return conn
}

func (g *guest) listen(port uint16, handle func(net.Conn)) {
	g.t.Helper()
	listener := try(gonet.ListenTCP(g.stack, full(g.at(port)), ipv4.ProtocolNumber))(g.t)
	g.t.Cleanup(func() { listener.Close() })
	go serve(listener, handle)
}

func (g *guest) echoUDP(port uint16) {
	g.t.Helper()
	conn := try(gonet.DialUDP(g.stack, new(full(g.at(port))), nil, ipv4.ProtocolNumber))(g.t)
	g.t.Cleanup(func() { conn.Close() })
	go echoPackets(conn)
}
