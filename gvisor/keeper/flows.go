package keeper

import (
	"encoding/binary"
	"slices"

	"golang.org/x/sys/unix"
)

const (
	// maxFlows is far above what the egress daemon allows a sandbox.
	maxFlows = 1 << 14

	ipSize  = 20
	tcpSize = 20

	flagFIN = 0x01
	flagRST = 0x04
	flagACK = 0x10
)

// ends names a TCP connection.
type ends struct {
	guest, peer         [4]byte
	guestPort, peerPort [2]byte
}

// flow is enough of a connection to reset it.
type flow struct {
	// seq and ack are those of the guest's last segment.
	seq, ack            uint32
	guestDone, peerDone bool
}

// flows follows the guest's TCP connections.
type flows map[ends]flow

// note takes in an IPv4 packet, which may be anything.
func (t flows) note(packet []byte, fromGuest bool) {
	if len(packet) < ipSize || packet[9] != unix.IPPROTO_TCP || binary.BigEndian.Uint16(packet[6:])&0x1fff != 0 {
		return
	}
	segment := packet[min(len(packet), 4*int(packet[0]&0xf)):]
	if len(segment) < tcpSize {
		return
	}
	e := ends{[4]byte(packet[12:]), [4]byte(packet[16:]), [2]byte(segment), [2]byte(segment[2:])}
	if !fromGuest {
		e = ends{e.peer, e.guest, e.peerPort, e.guestPort}
	}
	f, known := t[e]
	bits := segment[13]
	// A bare ACK of an unknown connection is mostly the last word of one that has ended.
	if !known && (!fromGuest || bits == flagACK && len(segment) <= 4*int(segment[12]>>4) || len(t) >= maxFlows) {
		return
	}
	if fromGuest {
		f.seq, f.ack = binary.BigEndian.Uint32(segment[4:]), binary.BigEndian.Uint32(segment[8:])
		f.guestDone = f.guestDone || bits&flagFIN != 0
	} else {
		f.peerDone = f.peerDone || bits&flagFIN != 0
	}
	if t[e] = f; bits&flagRST != 0 || f.guestDone && f.peerDone {
		delete(t, e)
	}
}

// reset is a packet that ends the connection, made or not. The sentry checks no sums.
func (f flow) reset(e ends) []byte {
	ip := []byte{0x45, 0, 0, ipSize + tcpSize, 0, 0, 0, 0, 64, unix.IPPROTO_TCP, 0, 0}
	b := slices.Concat(ip, e.peer[:], e.guest[:], e.peerPort[:], e.guestPort[:])
	b = binary.BigEndian.AppendUint32(b, f.ack)
	b = binary.BigEndian.AppendUint32(b, f.seq+1)
	return append(b, tcpSize/4<<4, flagRST|flagACK, 0, 0, 0, 0, 0, 0)
}
