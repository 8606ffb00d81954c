// Package resolver reads guests' DNS queries, asks the upstream servers fresh
// questions of its own, and caches what they say. The caller decides which names
// may be asked.
package resolver

import (
	"encoding/binary"
	"errors"
	"net/netip"
	"strings"

	"github.com/miekg/dns"
)

const (
	headerSize = 12
	// maxUDP is the largest reply over UDP, which no path is expected to fragment.
	maxUDP = 1232

	// In the third byte of a header.
	flagResponse  = 0x80
	maskOpcode    = 0x78
	flagRecursion = 0x01
	// In the fourth.
	flagAvailable = 0x80
)

// edns is the OPT record of a reply: the root, type 41, our size, no flags and no data.
var edns = []byte{0, 0, 41, maxUDP >> 8, maxUDP & 0xff, 0, 0, 0, 0, 0, 0}

// Query is a guest's question, and what shapes the reply.
type Query struct {
	// Name is in presentation form, so any odd byte in it is escaped.
	Name  string
	Type  uint16
	Class uint16

	start   []byte // the header and the question, as they came
	hasEDNS bool
	limit   int
}

var errMalformed = errors.New("not a DNS query with one question")

// Parse reads a message that came over UDP or, if stream is set, over TCP. The
// query refers to message. Records other than OPT are not read, nor ever passed on.
func Parse(message []byte, stream bool) (Query, error) {
	if len(message) < headerSize || message[2]&(flagResponse|maskOpcode) != 0 || binary.BigEndian.Uint16(message[4:]) != 1 {
		return Query{}, errMalformed
	}
	// The reply repeats the question, which therefore may not point elsewhere.
	end := headerSize
	for end < len(message) && message[end] != 0 && message[end] <= 63 {
		end += 1 + int(message[end])
	}
	if end+5 > len(message) || message[end] != 0 {
		return Query{}, errMalformed
	}
	name, end, err := dns.UnpackDomainName(message, headerSize)
	if err != nil {
		return Query{}, errMalformed
	}
	q := Query{
		Name: name, Type: binary.BigEndian.Uint16(message[end:]), Class: binary.BigEndian.Uint16(message[end+2:]),
		start: message[:end+4], limit: dns.MinMsgSize,
	}
	if rest := message[end+4:]; len(rest) >= len(edns) && message[11] > 0 && string(rest[:3]) == string(edns[:3]) {
		q.hasEDNS = true
		q.limit = min(max(int(binary.BigEndian.Uint16(rest[3:])), dns.MinMsgSize), maxUDP)
	}
	if stream {
		q.limit = dns.MaxMsgSize
	}
	return q, nil
}

// Reject returns the reply to a message that Parse refused, or nil if none is due.
func Reject(message []byte) []byte {
	if len(message) < headerSize || message[2]&flagResponse != 0 {
		return nil
	}
	reply := make([]byte, headerSize)
	copy(reply, message[:3])
	reply[2], reply[3] = reply[2]&(maskOpcode|flagRecursion)|flagResponse, dns.RcodeFormatError
	if message[2]&maskOpcode != 0 {
		reply[3] = dns.RcodeNotImplemented
	}
	return reply
}

// Clone returns a query that does not refer to the message.
func (q Query) Clone() Query {
	q.start = append([]byte(nil), q.start...)
	return q
}

// Settled returns the code of a query that needs no upstream, whatever its name.
// Guests have no IPv6, and HTTPS records carry addresses and the keys that hide a
// server name. Those are empty and not NXDOMAIN, which some libraries take to
// mean that the name has no IPv4 address either.
func (q Query) Settled() (rcode int, ok bool) {
	switch {
	case q.Class != dns.ClassINET, q.Type == dns.TypeAXFR, q.Type == dns.TypeIXFR, q.Type == dns.TypeANY:
		return dns.RcodeNotImplemented, true
	case q.Type == dns.TypeAAAA, q.Type == dns.TypeHTTPS, q.Type == dns.TypeSVCB:
		return dns.RcodeSuccess, true
	}
	return 0, false
}

// Empty returns a reply with no records.
func (q Query) Empty(rcode int) []byte {
	reply := append(make([]byte, 0, len(q.start)+len(edns)), q.start...)
	clear(reply[6:headerSize])
	reply[2], reply[3] = 0, byte(rcode)
	return q.address(reply)
}

// Local returns the reply for a name of our own, which has one address.
func (q Query) Local(address netip.Addr) []byte {
	if q.Type != dns.TypeA || q.Class != dns.ClassINET {
		return q.Empty(dns.RcodeSuccess)
	}
	const ttl = 5
	name := strings.ToLower(q.Name)
	record := &dns.A{Hdr: dns.RR_Header{Name: name, Rrtype: dns.TypeA, Class: dns.ClassINET, Ttl: ttl}, A: address.AsSlice()}
	return q.pack(&dns.Msg{Question: []dns.Question{{Name: name, Qtype: q.Type, Qclass: q.Class}}, Answer: []dns.RR{record}, Compress: true})
}

// Reply returns the reply that gives a, cut to what the guest can take.
func (q Query) Reply(a *Answer) []byte {
	wire := a.wire()
	if len(wire) == 0 || len(wire) > q.room() {
		return q.pack(a.message(a.age()))
	}
	return q.address(append(make([]byte, 0, len(wire)+len(edns)), wire...))
}

func (q Query) room() int {
	if q.hasEDNS {
		return q.limit - len(edns)
	}
	return q.limit
}

func (q Query) pack(m *dns.Msg) []byte {
	m.Truncate(q.room())
	reply, err := m.Pack()
	if err != nil {
		return q.Empty(dns.RcodeServerFailure)
	}
	// Truncate goes no lower than 512 bytes, which may leave no room for the OPT record.
	q.hasEDNS = q.hasEDNS && len(reply) <= q.room()
	return q.address(reply)
}

// address makes a packed message for the same name into the reply to q.
func (q Query) address(reply []byte) []byte {
	copy(reply, q.start[:2])
	reply[2] |= flagResponse | q.start[2]&flagRecursion
	reply[3] |= flagAvailable
	copy(reply[headerSize:], q.start[headerSize:])
	if q.hasEDNS {
		reply[11] = 1
		reply = append(reply, edns...)
	}
	return reply
}
