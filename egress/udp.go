package egress

import (
	"errors"
	"net"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/rouse-vm/rouse/egress/nic"
	"github.com/rouse-vm/rouse/egress/policy"
)

// udpPath carries a guest's datagrams for one pair of ports. A flow between
// sandboxes has one at each.
type udpPath struct {
	flow *flow
	send func(nic.Datagram)
}

// Datagram implements nic.Handler.
func (s *sandbox) Datagram(card *nic.NIC, d nic.Datagram) {
	if d.Remote.Port() == policy.PortDNS && !s.answersPeer(d.Ends) {
		s.answerDatagram(card, d.Ends, d.Payload)
		return
	}
	path := s.path(d.Ends)
	if path == nil {
		if path = s.openUDP(card, d.Ends); path == nil {
			card.RefuseUDP(d.Ends)
			return
		}
	}
	path.flow.touch()
	path.send(d)
}

// answersPeer reports whether a peer has opened a flow from its own port 53.
func (s *sandbox) answersPeer(ends nic.Ends) bool {
	return s.d.Subnet.Contains(ends.Remote.Addr()) && s.path(ends) != nil
}

func (s *sandbox) path(ends nic.Ends) *udpPath {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.udp[ends]
}

// addPath routes ends to path for as long as its flow lasts.
func (s *sandbox) addPath(ends nic.Ends, path *udpPath) {
	s.mu.Lock()
	if s.udp == nil {
		s.udp = map[nic.Ends]*udpPath{}
	}
	s.udp[ends] = path
	s.mu.Unlock()
	path.flow.own(func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.udp[ends] == path {
			delete(s.udp, ends)
		}
	})
}

func (s *sandbox) openUDP(card *nic.NIC, ends nic.Ends) *udpPath {
	f, verdict := s.open(policy.UDP, ends)
	if f == nil {
		return nil
	}
	s.displaceIdlest(f)
	path := &udpPath{flow: f}
	if verdict.Reason == policy.ReasonPeer {
		link := &udpPeer{flow: f, sender: card}
		path.send = link.send
		go link.connect()
	} else {
		conn, err := net.DialUDP("udp4", nil, net.UDPAddrFromAddrPort(ends.Remote))
		if err != nil {
			f.fail(errors.Unwrap(err))
			f.close()
			return nil
		}
		f.own(func() { conn.Close() })
		socket := &udpSocket{flow: f, card: card}
		socket.raw, _ = conn.SyscallConn() // fails only for a nil socket
		path.send = socket.send
		go socket.receive()
	}
	s.addPath(ends, path)
	return path
}

// displaceIdlest keeps to the limit, since nothing says when a UDP flow is over.
func (s *sandbox) displaceIdlest(newest *flow) {
	var idlest *flow
	s.mu.Lock()
	if s.udpFlows > s.d.Limits.UDPFlows {
		for f := range s.flows {
			if f.owner == s && f.protocol == policy.UDP && f != newest && (idlest == nil || f.active.Load() < idlest.active.Load()) {
				idlest = f
			}
		}
	}
	s.mu.Unlock()
	if idlest != nil {
		idlest.close()
	}
}

// udpSocket is a flow's socket on the host. It is connected, so only the flow's
// remote end can answer.
type udpSocket struct {
	flow *flow
	card *nic.NIC
	raw  syscall.RawConn
	// discovery is the socket's IP_MTU_DISCOVER setting, plus one. Only send uses it.
	discovery int
}

// send drops a datagram for which the socket has no room.
func (u *udpSocket) send(d nic.Datagram) {
	discovery := unix.IP_PMTUDISC_DONT
	if d.DontFragment {
		discovery = unix.IP_PMTUDISC_DO
	}
	_ = u.raw.Control(func(fd uintptr) {
		if u.discovery != discovery+1 {
			u.discovery = discovery + 1
			_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_IP, unix.IP_MTU_DISCOVER, discovery)
		}
		_, err := unix.Write(int(fd), d.Payload)
		u.report(int(fd), err)
	})
}

// receive takes a buffer only while there is something to read.
func (u *udpSocket) receive() {
	deliver := func(fd uintptr) (done bool) {
		buffer := largeBuffers.Get().(*[largeBuffer]byte)
		defer largeBuffers.Put(buffer)
		n, err := unix.Read(int(fd), buffer[:nic.MaxPayload])
		if err == nil {
			u.flow.touch()
			u.card.SendUDP(u.flow.Ends, buffer[:n])
		}
		u.report(int(fd), err)
		return !errors.Is(err, unix.EAGAIN)
	}
	for open := true; open; {
		open = u.raw.Read(deliver) == nil
	}
}

// report passes on what the host has learnt of the path.
func (u *udpSocket) report(fd int, err error) {
	switch {
	case errors.Is(err, unix.ECONNREFUSED), errors.Is(err, unix.EHOSTUNREACH), errors.Is(err, unix.ENETUNREACH):
		u.card.RefuseUDP(u.flow.Ends)
	case errors.Is(err, unix.EMSGSIZE):
		if mtu, err := unix.GetsockoptInt(fd, unix.IPPROTO_IP, unix.IP_MTU); err == nil {
			u.card.TooBig(u.flow.Ends, uint16(min(mtu, nic.MTU)))
		}
	}
}
