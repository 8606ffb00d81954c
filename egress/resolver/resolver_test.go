package resolver

import (
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/miekg/dns"
)

var exampleA = dns.Question{Name: "example.com.", Qtype: dns.TypeA, Qclass: dns.ClassINET}

func records(lines ...string) (list []dns.RR) {
	for _, line := range lines {
		record, err := dns.NewRR(line)
		if err != nil {
			panic(err)
		}
		list = append(list, record)
	}
	return list
}

func pack(m *dns.Msg) []byte {
	wire, err := m.Pack()
	if err != nil {
		panic(err)
	}
	return wire
}

func TestACachedAnswerAgesAndExpires(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, k := New(nil), key{"example.com", dns.TypeA}
		r.keep(k, newAnswer(exampleA, &dns.Msg{Answer: records(
			"unrelated.org. 1 A 44.9.9.9", "cdn.net. 30 A 44.1.1.1", "Example.com. 300 CNAME cdn.net.",
		)}))
		query, _ := Parse(pack(new(dns.Msg).SetQuestion("example.com.", dns.TypeA)), false)
		for _, want := range []uint32{30, 20, 10} {
			answer := r.Cached(k.name, k.qtype)
			var reply dns.Msg
			if err := reply.Unpack(query.Reply(answer)); err != nil || len(reply.Answer) != 2 || reply.Answer[1].Header().Ttl != want || fmt.Sprint(answer.Addresses) != "[44.1.1.1]" {
				t.Fatalf("got %v, %v; want a TTL of %d", &reply, err, want)
			}
			time.Sleep(10 * time.Second)
		}
		if r.Cached(k.name, k.qtype) != nil {
			t.Error("it outlived its TTL")
		}
	})
}

func TestAbsenceIsCachedBrieflyAndOnlyWithAnSOA(t *testing.T) {
	absent := &dns.Msg{MsgHdr: dns.MsgHdr{Rcode: dns.RcodeNameError}}
	if a := newAnswer(exampleA, absent); a.fresh() {
		t.Error("it is kept with no SOA")
	}
	absent.Ns = records("com. 900 SOA a. b. 1 1 1 1 86400")
	if a := newAnswer(exampleA, absent); a.ttl != maxNegativeTTL {
		t.Errorf("it is kept for %d s", a.ttl)
	}
}

func TestTheCacheIsBounded(t *testing.T) {
	r, answer := New(nil), &Answer{size: 10000}
	for i := range 5000 {
		r.keep(key{fmt.Sprint(i % 2500), dns.TypeA}, answer)
	}
	if len(r.cache) == 0 || len(r.cache)*10*answer.size > cacheBytes {
		t.Errorf("it has %d answers", len(r.cache))
	}
}

func loopbackServer(t *testing.T, answer func(query *dns.Msg) *dns.Msg) string {
	t.Helper()
	conn, err := net.ListenPacket("udp4", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	server := dns.Server{PacketConn: conn, Handler: dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) { _ = w.WriteMsg(answer(query)) })}
	go func() { _ = server.ActivateAndServe() }()
	return conn.LocalAddr().String()
}

func TestAServerThatFailsOrAnswersAnotherQuestionIsPassedOver(t *testing.T) {
	honest := func(query *dns.Msg) *dns.Msg {
		reply := new(dns.Msg).SetReply(query)
		reply.Answer = records("example.com. 60 A 44.1.1.1")
		return reply
	}
	bad := []string{
		loopbackServer(t, func(query *dns.Msg) *dns.Msg { return new(dns.Msg).SetRcode(query, dns.RcodeRefused) }),
		loopbackServer(t, func(query *dns.Msg) *dns.Msg {
			query.Question[0].Name = "other.org."
			return honest(query)
		}),
	}
	servers, _ := FromList(bad)
	if _, err := New(servers).Lookup("example.com", dns.TypeA); err == nil || !strings.Contains(err.Error(), "another question") {
		t.Errorf("got %v", err)
	}
	servers, _ = FromList(append(bad, loopbackServer(t, honest)))
	if answer, err := New(servers).Lookup("example.com", dns.TypeA); err != nil || len(answer.Addresses) != 1 {
		t.Errorf("got %+v, %v", answer, err)
	}
}

func TestServersComeFromAListOrFromResolvConf(t *testing.T) {
	const want = "[192.0.2.1:53 [2001:db8::1]:53]"
	path := filepath.Join(t.TempDir(), "resolv.conf")
	if err := os.WriteFile(path, []byte("# comment\r\nnameserver 192.0.2.1\r\nnameserver  2001:db8::1 \r\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	listed, err := FromList([]string{" 192.0.2.1", "[2001:db8::1]:53"})
	if err != nil {
		t.Fatal(err)
	}
	for _, servers := range []Servers{listed, FromFile(path)} {
		if got, err := servers(); fmt.Sprint(got) != want {
			t.Errorf("got %v, %v", got, err)
		}
	}
	if _, err := FromList([]string{"dns.example.com"}); err == nil {
		t.Error("a name with no port was taken for a server")
	}
}

func FuzzEveryQueryGetsAWellFormedReply(f *testing.F) {
	f.Add(pack(new(dns.Msg).SetQuestion("Example.com.", dns.TypeA)))
	f.Add(pack(new(dns.Msg).SetQuestion(`a\.b.`, dns.TypeAAAA).SetEdns0(600, true)))
	f.Add(make([]byte, headerSize))
	f.Fuzz(func(t *testing.T, message []byte) {
		query, err := Parse(message, false)
		if err != nil {
			if reply := Reject(message); len(reply) > len(message) {
				t.Fatalf("the rejection is % x", reply)
			}
			return
		}
		question := dns.Question{Name: query.Name, Qtype: query.Type, Qclass: query.Class}
		var upstream dns.Msg
		for i := range 100 {
			upstream.Answer = append(upstream.Answer, &dns.A{
				Hdr: dns.RR_Header{Name: query.Name, Rrtype: dns.TypeA, Class: dns.ClassINET, Ttl: 60}, A: net.IPv4(44, 1, 1, byte(i)),
			})
		}
		for _, wire := range [][]byte{query.Empty(dns.RcodeNameError), query.Local(netip.IPv4Unspecified()), query.Reply(newAnswer(question, &upstream))} {
			var reply dns.Msg
			if err := reply.Unpack(wire); err != nil || len(wire) > query.limit || !reply.Response || reply.Question[0] != question || string(wire[:2]) != string(message[:2]) {
				t.Fatalf("got %d bytes, %v: %v", len(wire), err, &reply)
			}
		}
	})
}

func FuzzAnyUpstreamReplyIsSafeToServe(f *testing.F) {
	f.Add(pack(&dns.Msg{Answer: records("example.com. 60 CNAME example.com.", "example.com. 60 A 44.1.1.1"), Ns: records("com. 9 SOA a. b. 1 1 1 1 1")}))
	query, _ := Parse(pack(new(dns.Msg).SetQuestion(exampleA.Name, exampleA.Qtype)), false)
	f.Fuzz(func(t *testing.T, message []byte) {
		var upstream dns.Msg
		if upstream.Unpack(message) != nil {
			return
		}
		if reply := query.Reply(newAnswer(exampleA, &upstream)); len(reply) > dns.MinMsgSize {
			t.Fatalf("the reply has %d bytes", len(reply))
		}
	})
}
