package egress_test

import (
	"fmt"
	"net"
	"net/netip"
	"testing"

	"github.com/miekg/dns"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/egress/policy"
)

func question(name string, qtype uint16) *dns.Msg {
	return new(dns.Msg).SetQuestion(dns.Fqdn(name), qtype)
}

func exchange(t *testing.T, conn net.Conn, query *dns.Msg) *dns.Msg {
	t.Helper()
	wire := dns.Conn{Conn: conn, UDPSize: dns.MaxMsgSize}
	must(t, wire.WriteMsg(query))
	reply := try(wire.ReadMsg())(t)
	if reply.Id != query.Id || !reply.Response || !reply.RecursionAvailable || reply.Question[0] != query.Question[0] {
		t.Fatalf("%v\nis not the reply to\n%v", reply, query)
	}
	return reply
}

func (g *guest) lookup(name string, qtype uint16) *dns.Msg {
	g.t.Helper()
	return exchange(g.t, g.udp(nameserver), question(name, qtype))
}

func TestDeniedNamesGetNXDOMAINAndNeverGoUpstream(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	for _, name := range []string{"example.com", "api.example.com", "secret.example.com", "other.org"} {
		r.publish(name + ". 60 A 44.1.1.1")
	}
	g := r.guest("app", api.NetworkPolicy{AllowOutDomains: []string{"*.example.com"}, DenyOutDomains: []string{"secret.example.com"}})
	elsewhere := r.origin(53, unreached(t))
	for _, conn := range []net.Conn{g.udp(nameserver), g.connect(nameserver), g.udp(elsewhere), g.connect(elsewhere)} {
		for _, name := range []string{"example.com", "SECRET.example.com", "other.org", `evil\.example.com`, `a\000.example.com`, ".", "x.internal"} {
			for _, qtype := range []uint16{dns.TypeA, dns.TypeAAAA, dns.TypeTXT} {
				if reply := exchange(t, conn, question(name, qtype)); reply.Rcode != dns.RcodeNameError || len(reply.Answer) > 0 {
					t.Fatalf("got %v", reply)
				}
			}
		}
		for _, qtype := range []uint16{dns.TypeAAAA, dns.TypeHTTPS} {
			if reply := exchange(t, conn, question("api.example.com", qtype)); reply.Rcode != dns.RcodeSuccess || len(reply.Answer) > 0 {
				t.Fatalf("got %v", reply)
			}
		}
		if reply := exchange(t, conn, question("aPi.Example.COM", dns.TypeA)); len(reply.Answer) != 1 {
			t.Fatalf("got %v", reply)
		}
	}
	wantSeen(t, r.upstreamSaw(), "api.example.com.")
	if stats := r.stats(); stats.CacheHits != 3 || stats.CacheMisses != 1 {
		t.Errorf("the counters are %+v", stats)
	}
	if entry := r.logged(g, policy.ReasonDenyOutDomains); entry.Name != "secret.example.com" || entry.Protocol != policy.DNS {
		t.Errorf("logged %+v", entry)
	}
}

func TestWithNoDomainRulesNamesResolveOnlyIfSomethingPublicIsAllowed(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.publish("example.com. 60 A 44.1.1.1")
	open, closed := r.guest("open", everywhere), r.guest("closed", api.NetworkPolicy{AllowOut: []string{"10.88.0.0/16"}})
	if reply := open.lookup("example.com", dns.TypeA); len(reply.Answer) != 1 {
		t.Errorf("got %v", reply)
	}
	for _, reply := range []*dns.Msg{closed.lookup("example.com", dns.TypeA), open.lookup("1.0.168.192.in-addr.arpa", dns.TypePTR), open.lookup("corp.internal", dns.TypeA)} {
		if reply.Rcode != dns.RcodeNameError {
			t.Errorf("got %v", reply)
		}
	}
	wantSeen(t, r.upstreamSaw(), "example.com.")
}

func TestOnlyTheQuestionGoesUpstream(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	query := question("ExAmPlE.com", dns.TypeA).SetEdns0(4096, true)
	query.IsEdns0().Option = []dns.EDNS0{&dns.EDNS0_LOCAL{Code: dns.EDNS0LOCALSTART, Data: []byte("secret")}}
	query.Extra = append(query.Extra, try(dns.NewRR(`x. TXT "secret"`))(t))
	exchange(t, r.guest("app", everywhere).udp(nameserver), query)
	r.mu.Lock()
	defer r.mu.Unlock()
	if got := r.asked[0]; got.Question[0].Name != "example.com." || len(got.Extra) != 1 || len(got.IsEdns0().Option) > 0 || got.IsEdns0().Do() {
		t.Errorf("the upstream got %v", got)
	}
}

func TestALargeAnswerIsTruncatedOverUDPAndWholeOverTCP(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	for i := range 100 {
		r.publish(fmt.Sprint("many.example.com. 60 A ", netip.AddrFrom4([4]byte{44, 1, 1, byte(i)})))
	}
	g := r.guest("app", domains("many.example.com"))
	for limit, query := range map[int]*dns.Msg{512: question("many.example.com", dns.TypeA), 1232: question("many.example.com", dns.TypeA).SetEdns0(4096, false)} {
		reply := exchange(t, g.udp(nameserver), query)
		if reply.Compress = true; !reply.Truncated || len(reply.Answer) == 0 || reply.Len() > limit || (reply.IsEdns0() == nil) != (query.IsEdns0() == nil) {
			t.Errorf("within %d bytes, got %d: %v", limit, reply.Len(), reply)
		}
	}
	if reply := exchange(t, g.connect(nameserver), question("many.example.com", dns.TypeA)); reply.Truncated || len(reply.Answer) != 100 {
		t.Errorf("got %v", reply)
	}
}
