package nic

import (
	"slices"
	"sync"

	"gvisor.dev/gvisor/pkg/buffer"
	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/header"
	"gvisor.dev/gvisor/pkg/tcpip/link/channel"
	"gvisor.dev/gvisor/pkg/tcpip/network/ipv4"
	"gvisor.dev/gvisor/pkg/tcpip/stack"
	"gvisor.dev/gvisor/pkg/tcpip/transport/tcp"
	"gvisor.dev/gvisor/pkg/tcpip/transport/udp"
)

const (
	card tcpip.NICID = 1
	// bufferSize is what one connection may hold in each direction.
	bufferSize = 256 << 10
	// wideBuffer is what up to maxWide downloads may hold for the guest. With less,
	// a guest that takes frames in batches runs dry before its acknowledgements are back.
	wideBuffer = 1 << 20
	maxWide    = 2
	// maxHandshakes bounds the SYNs that await an answer. Later ones are dropped.
	maxHandshakes = 2048
)

// tcpStack is a netstack that answers for every address. Each guest has its own,
// so that no queue, table or lock in it is shared with a neighbour. It does TCP,
// and puts fragments together.
type tcpStack struct {
	*stack.Stack
	link link

	mu   sync.Mutex
	wide []*Conn
}

// widen reports whether c has, or now gets, one of the wide buffers. It has it until it ends.
func (s *tcpStack) widen(c *Conn) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if slices.Contains(s.wide, c) {
		return true
	}
	if s.wide = slices.DeleteFunc(s.wide, (*Conn).ended); len(s.wide) == maxWide {
		return false
	}
	s.wide = append(s.wide, c)
	return true
}

// link hands the stack's packets straight to the outbox.
type link struct {
	*channel.Endpoint
	out *outbox
}

func (l link) WritePackets(packets stack.PacketBufferList) (int, tcpip.Error) {
	for _, packet := range packets.AsSlice() {
		l.out.send(packet.Size(), func(rest []byte) {
			for _, part := range packet.AsSlices() {
				rest = rest[copy(rest, part):]
			}
		})
	}
	return packets.Len(), nil
}

// stack returns nil once the NIC is closed.
func (n *NIC) stack() *tcpStack {
	if s := n.tcp.Load(); s != nil {
		return s
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if !n.closed && n.tcp.Load() == nil {
		n.tcp.Store(n.newStack())
	}
	return n.tcp.Load()
}

func (n *NIC) newStack() *tcpStack {
	s := &tcpStack{
		Stack: stack.New(stack.Options{
			// Loopback destinations must reach the handler, which refuses and logs them.
			NetworkProtocols:   []stack.NetworkProtocolFactory{ipv4.NewProtocolWithOptions(ipv4.Options{AllowExternalLoopbackTraffic: true})},
			TransportProtocols: []stack.TransportProtocolFactory{tcp.NewProtocol, udp.NewProtocol},
		}),
		link: link{channel.New(0, MTU, ""), &n.out},
	}
	s.link.LinkEPCapabilities = stack.CapabilityRXChecksumOffload
	for _, option := range []tcpip.SettableTransportProtocolOption{
		&tcpip.TCPSendBufferSizeRangeOption{Min: bufferSize, Default: bufferSize, Max: bufferSize},
		&tcpip.TCPReceiveBufferSizeRangeOption{Min: bufferSize, Default: bufferSize, Max: bufferSize},
		new(tcpip.TCPModerateReceiveBufferOption(false)),
		// The link neither delays nor reorders, so no old segment can turn up.
		new(tcpip.TCPTimeWaitTimeoutOption(0)),
		// RACK takes each pause of a busy guest for a loss.
		new(tcpip.TCPRecovery(0)),
	} {
		must(s.SetTransportProtocolOption(tcp.ProtocolNumber, option))
	}
	forwarder := tcp.NewForwarder(s.Stack, bufferSize, maxHandshakes, func(r *tcp.ForwarderRequest) {
		n.handler.Connect(s.newRequest(r))
	})
	s.SetTransportProtocolHandler(tcp.ProtocolNumber, forwarder.HandlePacket)
	s.SetTransportProtocolHandler(udp.ProtocolNumber, func(id stack.TransportEndpointID, packet *stack.PacketBuffer) bool {
		whole := stack.PayloadSince(packet.TransportHeader())
		defer whole.Release()
		n.receiveUDP(toAddr(id.RemoteAddress), toAddr(id.LocalAddress), whole.AsSlice(), false)
		return true
	})
	must(s.CreateNIC(card, s.link))
	must(s.SetPromiscuousMode(card, true))
	must(s.SetSpoofing(card, true))
	s.SetRouteTable([]tcpip.Route{{Destination: header.IPv4EmptySubnet, NIC: card}})
	return s
}

// must checks set-up that depends on constants alone.
func must(err tcpip.Error) {
	if err != nil {
		panic(err.String())
	}
}

func (s *tcpStack) inject(ip header.IPv4) {
	packet := stack.NewPacketBuffer(stack.PacketBufferOptions{Payload: buffer.MakeWithData(ip)})
	s.link.InjectInbound(ipv4.ProtocolNumber, packet)
	packet.DecRef()
}

// close removes the card first, so that no handshake can start on a stack that has stopped.
func (s *tcpStack) close() {
	_ = s.RemoveNIC(card)
	s.Close()
}
