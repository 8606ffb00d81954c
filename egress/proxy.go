package egress

import (
	"errors"
	"net"
	"net/netip"
	"os"
	"time"

	"github.com/miekg/dns"

	"github.com/rouse-vm/rouse/egress/nic"
	"github.com/rouse-vm/rouse/egress/policy"
	"github.com/rouse-vm/rouse/egress/sniff"
)

func (f *flow) proxyTLS(guest *nic.Conn) {
	_ = guest.SetReadDeadline(time.Now().Add(f.owner.d.Limits.NameTime))
	name, hello, err := sniff.Hello(guest)
	if err != nil {
		f.nameless(err)
		return
	}
	_ = guest.SetReadDeadline(time.Time{})
	origin := f.dialName(name)
	if origin == nil {
		f.close()
		return
	}
	f.own(func() { reset(origin) })
	f.relay(guest, origin, hello)
	origin.Close()
}

// nameless resets a connection from which no name could be read, and logs it
// unless the guest merely gave it up.
func (f *flow) nameless(cause error) {
	if timeout, ok := errors.AsType[net.Error](cause); ok && timeout.Timeout() {
		cause = sniff.Error(os.ErrDeadlineExceeded.Error())
	}
	if _, ok := errors.AsType[sniff.Error](cause); ok {
		target := policy.Flow{Protocol: policy.TCP, Address: f.Remote.Addr(), Port: f.Remote.Port()}
		f.owner.record(target, policy.Refusal(policy.ReasonNoName, cause.Error()))
	}
	f.close()
}

// dialName connects to a name that the guest has asked for, or returns nil, and
// logs either. The guest's choice of address plays no part. Each address of the
// name is judged, and the very one that was judged is dialled.
func (f *flow) dialName(given string) *net.TCPConn {
	s := f.owner
	target := policy.Flow{Protocol: policy.TCP, Name: loggable(given), Port: f.Remote.Port()}
	addresses, verdict := f.addressesOf(target)
	if addresses == nil {
		s.record(target, verdict)
		return nil
	}
	dialled := 0
	for i, address := range addresses {
		candidate := target
		candidate.Address = address
		judged := f.ask(candidate)
		if judged.Action != policy.Allow {
			if dialled == 0 {
				target, verdict = candidate, judged
			}
			continue
		}
		dialled++
		limit := fallbackTime
		if i == len(addresses)-1 || dialled == maxAddresses {
			limit = dialTime
		}
		origin, err := f.dial(netip.AddrPortFrom(address, target.Port), limit)
		if err == nil {
			s.record(candidate, judged)
			return origin
		}
		if f.ctx.Err() != nil {
			return nil
		}
		if target, verdict = candidate, policy.Refusal(policy.ReasonUnreachable, err.Error()); dialled == maxAddresses {
			break
		}
	}
	s.record(target, verdict)
	return nil
}

// addressesOf returns some addresses, or else the refusal. A denied name is not looked up.
func (f *flow) addressesOf(target policy.Flow) ([]netip.Addr, policy.Verdict) {
	s := f.owner
	verdict := f.ask(target)
	switch {
	case verdict.Action == policy.Deny:
		return nil, verdict
	case verdict.Reason == policy.ReasonPeer:
		return nil, policy.Refusal(policy.ReasonUnreachable, "a sandbox is reached only at its own address")
	}
	answer := s.cached(target.Name, dns.TypeA)
	if answer == nil {
		if refusal, ok := s.startLookup(); !ok {
			return nil, refusal
		}
		var err error
		if answer, err = s.finishLookup(target.Name, dns.TypeA); err != nil {
			return nil, policy.Refusal(policy.ReasonUnresolved, err.Error())
		}
	}
	return answer.Addresses, policy.Refusal(policy.ReasonUnresolved, "it has no IPv4 address")
}
