package keeper

import (
	"bufio"
	"encoding/binary"
	"io"
	"net"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const (
	lengthSize   = 4
	ethernetSize = 14
	// resetTime bounds the handing of resets to a sentry that takes none.
	resetTime = time.Second
)

// nic makes the sentry's link, which is bare IP packets on a socket that it is given once,
// into what every runtime offers: Ethernet frames on a socket that can be dialled again.
type nic struct {
	guest net.Conn

	mu    sync.Mutex
	peer  net.Conn // nil while there is none
	flows flows
}

func newNIC(peers net.Listener, guest net.Conn) *nic {
	n := &nic{guest: guest, flows: flows{}}
	go n.servePeers(peers, guest)
	go n.send(guest)
	return n
}

// send carries the guest's packets to the peer, or drops them while there is none.
func (n *nic) send(guest net.Conn) {
	const start = lengthSize + ethernetSize
	frame := make([]byte, start+mtu)
	binary.BigEndian.PutUint16(frame[start-2:], unix.ETH_P_IP)
	for {
		size, err := guest.Read(frame[start:])
		if err != nil {
			return
		}
		if size < ipSize || frame[start]>>4 != 4 {
			continue
		}
		allowFragments(frame[start:])
		n.mu.Lock()
		n.flows.note(frame[start:start+size], true)
		peer := n.peer
		n.mu.Unlock()
		if peer != nil {
			binary.BigEndian.PutUint32(frame, uint32(ethernetSize+size))
			_, _ = peer.Write(frame[:start+size])
		}
	}
}

// allowFragments lets the host split a datagram. The sentry forbids that by default and
// never learns a path's MTU, so its large datagrams would all be lost.
func allowFragments(packet []byte) {
	const dontFragment = 0x4000
	if bits := binary.BigEndian.Uint16(packet[6:]); packet[9] == unix.IPPROTO_UDP && bits&dontFragment != 0 {
		binary.BigEndian.PutUint16(packet[6:], bits&^dontFragment)
		sum := uint32(binary.BigEndian.Uint16(packet[10:])) + dontFragment
		binary.BigEndian.PutUint16(packet[10:], uint16(sum+sum>>16))
	}
}

func (n *nic) servePeers(peers net.Listener, guest net.Conn) {
	for {
		peer, err := peers.Accept()
		if err != nil {
			return
		}
		n.setPeer(peer)
		n.receive(bufio.NewReaderSize(peer, 2*(ethernetSize+mtu)), guest)
		n.setPeer(nil)
		// The connections ended in the peer, and a program that only reads would never learn of it.
		n.resetConnections()
		_ = peer.Close()
	}
}

func (n *nic) setPeer(peer net.Conn) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.peer = peer
}

// receive carries a peer's frames to the guest, until one is cut or of an impossible size.
func (n *nic) receive(peer *bufio.Reader, guest io.Writer) {
	for {
		header, err := peer.Peek(lengthSize)
		if err != nil {
			return
		}
		size := binary.BigEndian.Uint32(header)
		if size <= ethernetSize || size > ethernetSize+mtu {
			return
		}
		frame, err := peer.Peek(lengthSize + int(size))
		if err != nil {
			return
		}
		packet := frame[lengthSize+ethernetSize:]
		n.mu.Lock()
		n.flows.note(packet, false)
		n.mu.Unlock()
		_, _ = guest.Write(packet)
		_, _ = peer.Discard(len(frame))
	}
}

// resetConnections ends the guest's TCP connections. The sentry offers no way to do it from
// within, and a warm guest's programs would wake to wait on peers that are long gone.
func (n *nic) resetConnections() {
	n.mu.Lock()
	open, guest := n.flows, n.guest
	n.flows = flows{}
	n.mu.Unlock()
	if len(open) == 0 {
		return
	}
	_ = guest.SetWriteDeadline(time.Now().Add(resetTime))
	for ends, f := range open {
		_, _ = guest.Write(f.reset(ends))
	}
	_ = guest.SetWriteDeadline(time.Time{})
}
