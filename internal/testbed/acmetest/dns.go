// Package acmetest runs a CA and a DNS server on loopback, for tests of issuance.
package acmetest

import (
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/miekg/dns"
)

const (
	keyName = "rouse."
	secret  = "YSB0ZXN0IGtleSB0aGF0IG9wZW5zIG5vdGhpbmcgZWxzZQ=="
)

// DNS is the primary of one zone. It takes signed updates of TXT records, and gives
// 127.0.0.1 as the address of every name.
type DNS struct {
	Address string
	// KeyFile holds the key for updates.
	KeyFile string

	zone    string
	mu      sync.Mutex
	records []*dns.TXT
}

// NewDNS serves a zone over UDP and TCP until the test ends.
func NewDNS(tb testing.TB, zone string) *DNS {
	tb.Helper()
	listener, packets := listenBoth(tb)
	d := &DNS{Address: listener.Addr().String(), KeyFile: filepath.Join(tb.TempDir(), "tsig.key"), zone: dns.Fqdn(zone)}
	must(tb, os.WriteFile(d.KeyFile, []byte("key \"rouse\" {\n\talgorithm hmac-sha256;\n\tsecret \""+secret+"\";\n};\n"), 0o600))
	for _, server := range []*dns.Server{{Listener: listener}, {PacketConn: packets}} {
		started := make(chan struct{})
		server.Handler, server.TsigSecret, server.NotifyStartedFunc = d, map[string]string{keyName: secret}, func() { close(started) }
		server.MsgAcceptFunc = func(dns.Header) dns.MsgAcceptAction { return dns.MsgAccept }
		go server.ActivateAndServe() //nolint:errcheck // It ends with the test.
		<-started
		tb.Cleanup(func() { _ = server.Shutdown() })
	}
	return d
}

func listenBoth(tb testing.TB) (net.Listener, net.PacketConn) {
	tb.Helper()
	for tries := 1; ; tries++ {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		must(tb, err)
		packets, err := net.ListenPacket("udp", listener.Addr().String())
		if err == nil || tries == 10 {
			must(tb, err)
			return listener, packets
		}
		_ = listener.Close()
	}
}

// Records returns the TXT records, each as its name, a space and its text.
func (d *DNS) Records() (all []string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, record := range d.records {
		all = append(all, record.Hdr.Name+" "+strings.Join(record.Txt, ""))
	}
	return all
}

// ServeDNS implements dns.Handler.
func (d *DNS) ServeDNS(w dns.ResponseWriter, request *dns.Msg) {
	d.mu.Lock()
	defer d.mu.Unlock()
	reply := new(dns.Msg).SetReply(request)
	reply.Authoritative = true
	switch {
	case request.Opcode != dns.OpcodeUpdate:
		reply.Answer = d.find(request.Question[0])
	case request.IsTsig() == nil || w.TsigStatus() != nil || request.Question[0].Name != d.zone:
		reply.Rcode = dns.RcodeNotAuth
	default:
		for _, rr := range request.Ns {
			change := rr.(*dns.TXT)
			d.records = slices.DeleteFunc(d.records, func(r *dns.TXT) bool { return r.Hdr.Name == change.Hdr.Name && slices.Equal(r.Txt, change.Txt) })
			if change.Hdr.Class == dns.ClassINET {
				d.records = append(d.records, change)
			}
		}
		reply.SetTsig(keyName, dns.HmacSHA256, 300, time.Now().Unix())
	}
	_ = w.WriteMsg(reply)
}

func (d *DNS) find(q dns.Question) (answer []dns.RR) {
	header := dns.RR_Header{Name: q.Name, Rrtype: q.Qtype, Class: dns.ClassINET}
	switch {
	case q.Qtype == dns.TypeA:
		answer = append(answer, &dns.A{Hdr: header, A: net.IPv4(127, 0, 0, 1)})
	case q.Qtype == dns.TypeSOA && q.Name == d.zone:
		answer = append(answer, &dns.SOA{Hdr: header, Ns: "ns." + d.zone, Mbox: "root." + d.zone, Refresh: 60})
	case q.Qtype == dns.TypeTXT:
		for _, record := range d.records {
			if record.Hdr.Name == q.Name {
				answer = append(answer, record)
			}
		}
	}
	return answer
}

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}
