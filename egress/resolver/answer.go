package resolver

import (
	"net/netip"
	"strings"
	"sync/atomic"
	"time"

	"github.com/miekg/dns"
)

// In seconds.
const (
	maxTTL         = 3600
	maxNegativeTTL = 60
)

const maxAliases = 16

// Answer is what an upstream server said of one name and type.
type Answer struct {
	// Addresses are those of the name, or of the end of its chain of aliases.
	Addresses []netip.Addr

	question           dns.Question
	rcode              int
	records, authority []dns.RR
	received           time.Time
	ttl                uint32
	size               int
	packed             atomic.Pointer[packed]
}

// packed is an answer on the wire, with the TTLs that it has at one age.
type packed struct {
	age  uint32
	wire []byte
}

// newAnswer keeps only the records of reply that answer question.
func newAnswer(question dns.Question, reply *dns.Msg) *Answer {
	a := &Answer{question: question, rcode: reply.Rcode, received: time.Now(), ttl: maxTTL}
	found := false
	for name, aliases := question.Name, 0; name != "" && !found && aliases <= maxAliases; aliases++ {
		owner := name
		name = ""
		for _, record := range reply.Answer {
			h := record.Header()
			if h.Class != dns.ClassINET || !strings.EqualFold(h.Name, owner) {
				continue
			}
			if alias, ok := record.(*dns.CNAME); h.Rrtype == question.Qtype {
				found = true
			} else if ok && name == "" {
				name = alias.Target
			} else {
				continue
			}
			a.records, a.ttl = append(a.records, record), min(a.ttl, h.Ttl)
			if record, ok := record.(*dns.A); ok {
				if address, ok := netip.AddrFromSlice(record.A); ok {
					a.Addresses = append(a.Addresses, address.Unmap())
				}
			}
		}
	}
	if !found {
		a.noteAbsence(reply.Ns)
	}
	a.size = a.message(0).Len()
	return a
}

// noteAbsence sets how long "no such record" holds, which only an SOA record says (RFC 2308).
func (a *Answer) noteAbsence(authority []dns.RR) {
	for _, record := range authority {
		if soa, ok := record.(*dns.SOA); ok {
			a.authority, a.ttl = []dns.RR{soa}, min(a.ttl, soa.Hdr.Ttl, soa.Minttl, maxNegativeTTL)
			return
		}
	}
	a.ttl = 0
}

func (a *Answer) age() uint32 { return uint32(time.Since(a.received) / time.Second) }

func (a *Answer) fresh() bool { return a.age() < a.ttl }

func (a *Answer) message(age uint32) *dns.Msg {
	aged := func(records []dns.RR) (copies []dns.RR) {
		for _, record := range records {
			record = dns.Copy(record)
			record.Header().Ttl = a.ttl - min(age, a.ttl)
			copies = append(copies, record)
		}
		return copies
	}
	return &dns.Msg{
		MsgHdr: dns.MsgHdr{Rcode: a.rcode}, Compress: true,
		Question: []dns.Question{a.question}, Answer: aged(a.records), Ns: aged(a.authority),
	}
}

// wire packs the answer at most once a second. It is empty if that fails.
func (a *Answer) wire() []byte {
	age, p := a.age(), a.packed.Load()
	if p == nil || p.age != age {
		wire, _ := a.message(age).Pack()
		p = &packed{age, wire}
		a.packed.Store(p)
	}
	return p.wire
}
