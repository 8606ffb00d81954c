package egress

import (
	"encoding/binary"
	"io"
	"time"

	"github.com/miekg/dns"

	"github.com/rouse-vm/rouse/egress/nic"
	"github.com/rouse-vm/rouse/egress/policy"
	"github.com/rouse-vm/rouse/egress/resolver"
)

const (
	// maxQuery and queryTime bound each query over TCP.
	maxQuery  = 4 << 10
	queryTime = 30 * time.Second
)

// resolve returns the reply to a DNS message, which is nil if none is due, or else
// a function that gets it from upstream and must be called.
func (s *sandbox) resolve(message []byte, overTCP bool) (reply []byte, fetch func() []byte) {
	query, err := resolver.Parse(message, overTCP)
	if err != nil {
		s.record(policy.Flow{Protocol: policy.DNS}, policy.Refusal(policy.ReasonMalformed, err.Error()))
		return resolver.Reject(message), nil
	}
	target := policy.Flow{Protocol: policy.DNS, Name: loggable(query.Name)}
	verdict := s.decide(target)
	s.record(target, verdict)
	if verdict.Action != policy.Allow {
		return query.Empty(dns.RcodeNameError), nil
	}
	if name, ok := policy.PeerName(target.Name); ok {
		if peer := s.d.named(name); peer != nil {
			return query.Local(peer.address), nil
		}
		return query.Empty(dns.RcodeNameError), nil
	}
	if rcode, ok := query.Settled(); ok {
		return query.Empty(rcode), nil
	}
	if answer := s.cached(target.Name, query.Type); answer != nil {
		return query.Reply(answer), nil
	}
	if refusal, ok := s.startLookup(); !ok {
		s.record(target, refusal)
		return query.Empty(dns.RcodeServerFailure), nil
	}
	return nil, s.fetcher(query.Clone(), target)
}

func (s *sandbox) fetcher(query resolver.Query, target policy.Flow) func() []byte {
	return func() []byte {
		answer, err := s.finishLookup(target.Name, query.Type)
		if err != nil {
			s.record(target, policy.Refusal(policy.ReasonUnresolved, err.Error()))
			return query.Empty(dns.RcodeServerFailure)
		}
		return query.Reply(answer)
	}
}

func (s *sandbox) cached(name string, qtype uint16) *resolver.Answer {
	answer := s.d.resolver.Cached(name, qtype)
	if answer == nil {
		s.d.cacheMisses.Add(1)
	} else {
		s.d.cacheHits.Add(1)
	}
	return answer
}

// startLookup takes a place for an upstream lookup, which finishLookup gives back.
func (s *sandbox) startLookup() (refusal policy.Verdict, ok bool) {
	switch limits := s.d.Limits; {
	case int(s.lookups.Add(1)) > limits.Lookups:
		refusal = overLimit(limits.Lookups, "lookups in progress")
	case !s.lookupRate.Allow():
		refusal = overLimit(limits.LookupRate, "uncached lookups a second")
	default:
		return refusal, true
	}
	s.lookups.Add(-1)
	return refusal, false
}

func (s *sandbox) finishLookup(name string, qtype uint16) (*resolver.Answer, error) {
	defer s.lookups.Add(-1)
	return s.d.resolver.Lookup(name, qtype)
}

func (s *sandbox) answerDatagram(card *nic.NIC, ends nic.Ends, message []byte) {
	reply, fetch := s.resolve(message, false)
	if fetch != nil {
		go func() { card.SendUDP(ends, fetch()) }()
	} else if reply != nil {
		card.SendUDP(ends, reply)
	}
}

func (f *flow) serveDNS(conn *nic.Conn) {
	guest := side{watched{conn, f}}
	for {
		_ = conn.SetDeadline(time.Now().Add(queryTime))
		var size uint16
		if binary.Read(guest, binary.BigEndian, &size) != nil {
			return
		}
		if size > maxQuery {
			f.owner.record(policy.Flow{Protocol: policy.DNS}, policy.Refusal(policy.ReasonMalformed, "a query over 4 KiB"))
			f.close()
			return
		}
		message := make([]byte, size)
		if _, err := io.ReadFull(guest, message); err != nil {
			return
		}
		reply, fetch := f.owner.resolve(message, true)
		if fetch != nil {
			reply = fetch()
		}
		if reply == nil {
			f.close()
			return
		}
		if _, err := guest.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(reply))), reply...)); err != nil {
			return
		}
	}
}
