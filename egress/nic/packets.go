package nic

import (
	"net/netip"

	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/checksum"
	"gvisor.dev/gvisor/pkg/tcpip/header"
)

// MaxPayload is the most that a UDP datagram holds.
const MaxPayload = 65535 - header.IPv4MinimumSize - header.UDPMinimumSize

// Ends names a flow as the guest sees it.
type Ends struct{ Guest, Remote netip.AddrPort }

// Datagram is a whole UDP datagram from the guest.
type Datagram struct {
	Ends
	Payload      []byte
	DontFragment bool
}

// SendUDP gives the guest a datagram of at most MaxPayload bytes. It has no
// checksum, which a socket cannot need and an emulated guest is slow to verify.
func (n *NIC) SendUDP(ends Ends, payload []byte) {
	size := header.UDPMinimumSize + len(payload)
	n.out.send(header.IPv4MinimumSize+size, func(packet []byte) {
		udp := header.UDP(encodeIP(packet, header.UDPProtocolNumber, ends.Remote.Addr(), ends.Guest.Addr()))
		udp.Encode(&header.UDPFields{SrcPort: ends.Remote.Port(), DstPort: ends.Guest.Port(), Length: uint16(size)})
		copy(udp.Payload(), payload)
	})
}

// RefuseUDP tells the guest that nothing listens at the flow's remote end.
func (n *NIC) RefuseUDP(ends Ends) { n.unreachable(quoteUDP(ends), header.ICMPv4PortUnreachable, 0) }

// TooBig tells the guest the MTU of a UDP flow's path.
func (n *NIC) TooBig(ends Ends, mtu uint16) {
	n.unreachable(quoteUDP(ends), header.ICMPv4FragmentationNeeded, mtu)
}

func (n *NIC) reset(ip header.IPv4) {
	segment := header.TCP(ip.Payload())
	if len(segment) < header.TCPMinimumSize || segment.Flags().Contains(header.TCPFlagRst) {
		return
	}
	fields := header.TCPFields{Flags: header.TCPFlagRst, SeqNum: segment.AckNumber()}
	if !segment.Flags().Contains(header.TCPFlagAck) {
		fields = header.TCPFields{Flags: header.TCPFlagRst | header.TCPFlagAck, AckNum: segment.SequenceNumber() + 1}
	}
	from, to := toAddr(ip.DestinationAddress()), toAddr(ip.SourceAddress())
	fields.SrcPort, fields.DstPort, fields.DataOffset = segment.DestinationPort(), segment.SourcePort(), header.TCPMinimumSize
	n.out.send(header.IPv4MinimumSize+header.TCPMinimumSize, func(packet []byte) {
		segment := header.TCP(encodeIP(packet, header.TCPProtocolNumber, from, to))
		segment.Encode(&fields)
		pseudo := header.PseudoHeaderChecksum(header.TCPProtocolNumber, fromAddr(from), fromAddr(to), header.TCPMinimumSize)
		segment.SetChecksum(^segment.CalculateChecksum(pseudo))
	})
}

// unreachable answers a packet with an ICMP error that seems to come from its destination.
func (n *NIC) unreachable(cause header.IPv4, code header.ICMPv4Code, mtu uint16) {
	from := toAddr(cause.DestinationAddress())
	if !from.IsGlobalUnicast() && !from.IsLinkLocalUnicast() {
		return
	}
	quoted := cause[:min(len(cause), int(cause.HeaderLength())+header.ICMPv4MinimumErrorPayloadSize)]
	n.out.send(header.IPv4MinimumSize+header.ICMPv4MinimumSize+len(quoted), func(packet []byte) {
		icmp := header.ICMPv4(encodeIP(packet, header.ICMPv4ProtocolNumber, from, toAddr(cause.SourceAddress())))
		clear(icmp)
		icmp.SetType(header.ICMPv4DstUnreachable)
		icmp.SetCode(code)
		icmp.SetMTU(mtu)
		copy(icmp.Payload(), quoted)
		icmp.SetChecksum(^checksum.Checksum(icmp, 0))
	})
}

// quoteUDP makes as much of a flow's datagram as the guest needs to find its socket.
func quoteUDP(ends Ends) header.IPv4 {
	packet := make([]byte, header.IPv4MinimumSize+header.UDPMinimumSize)
	header.UDP(encodeIP(packet, header.UDPProtocolNumber, ends.Guest.Addr(), ends.Remote.Addr())).Encode(
		&header.UDPFields{SrcPort: ends.Guest.Port(), DstPort: ends.Remote.Port(), Length: header.UDPMinimumSize})
	return packet
}

// encodeIP writes packet's header, and returns the rest of it.
func encodeIP(packet header.IPv4, protocol tcpip.TransportProtocolNumber, from, to netip.Addr) []byte {
	packet.Encode(&header.IPv4Fields{
		TotalLength: uint16(len(packet)), TTL: 64, Protocol: uint8(protocol), SrcAddr: fromAddr(from), DstAddr: fromAddr(to),
	})
	packet.SetChecksum(^packet.CalculateChecksum())
	return packet[header.IPv4MinimumSize:]
}

func toAddr(a tcpip.Address) netip.Addr   { return netip.AddrFrom4(a.As4()) }
func fromAddr(a netip.Addr) tcpip.Address { return tcpip.AddrFrom4(a.As4()) }
