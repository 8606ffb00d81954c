package keeper

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"slices"
	"testing"
)

const flagSYN = 0x02

var testEnds = ends{[4]byte{10, 88, 0, 2}, [4]byte{192, 0, 2, 1}, [2]byte{200, 1}, [2]byte{0, 80}}

type segment struct {
	fromGuest bool
	bits      byte
}

func (s segment) packet(e ends) []byte {
	if s.fromGuest {
		e = ends{e.peer, e.guest, e.peerPort, e.guestPort}
	}
	b := flow{seq: 199, ack: 100}.reset(e)
	b[ipSize+13] = s.bits
	return b
}

func TestAConnectionIsFollowedUntilBothEndsAreDone(t *testing.T) {
	open := []segment{{true, flagSYN}, {false, flagSYN | flagACK}, {true, flagACK}}
	for name, c := range map[string]struct {
		segments []segment
		followed bool
	}{
		"unanswered":      {open[:1], true},
		"open":            {open, true},
		"accepted":        {[]segment{{false, flagSYN}, {true, flagSYN | flagACK}}, true},
		"half closed":     {append(open[:3:3], segment{true, flagFIN | flagACK}), true},
		"closed":          {append(open[:3:3], segment{true, flagFIN | flagACK}, segment{false, flagFIN | flagACK}, segment{true, flagACK}), false},
		"refused":         {[]segment{{true, flagSYN}, {false, flagRST}}, false},
		"only knocked on": {[]segment{{false, flagSYN}}, false},
	} {
		table := flows{}
		for _, s := range c.segments {
			table.note(s.packet(testEnds), s.fromGuest)
		}
		f, followed := table[testEnds]
		if followed != c.followed || followed && (f.seq != 100 || f.ack != 200) {
			t.Errorf("%s: the table is %v", name, table)
		}
	}
}

func TestAGuestCannotGrowTheTableWithoutBound(t *testing.T) {
	table, e := flows{}, testEnds
	for port := range maxFlows + 10 {
		binary.BigEndian.PutUint16(e.guestPort[:], uint16(port))
		table.note(segment{true, flagSYN}.packet(e), true)
	}
	if len(table) != maxFlows {
		t.Errorf("it holds %d", len(table))
	}
}

func FuzzNICTakesAnyBytes(f *testing.F) {
	packet := segment{true, flagSYN}.packet(testEnds)
	f.Add(packet)
	f.Add(slices.Concat([]byte{0, 0, 0, ethernetSize + ipSize + tcpSize}, make([]byte, ethernetSize), packet))
	f.Fuzz(func(t *testing.T, data []byte) {
		n := &nic{flows: flows{}}
		n.flows.note(data, true)
		var passed bytes.Buffer
		n.receive(bufio.NewReaderSize(bytes.NewReader(data), 2*mtu), &passed)
		if len(n.flows) > 1 || passed.Len() > max(0, len(data)-lengthSize-ethernetSize) {
			t.Errorf("%d bytes made %d flows, and %d bytes were passed on", len(data), len(n.flows), passed.Len())
		}
	})
}
