package e2e

import (
	"bytes"
	"crypto/tls"
	"encoding/binary"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/miekg/dns"
	"golang.org/x/crypto/cryptobyte"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/internal/testbed/probe"
)

func allowNames(names ...string) api.NetworkPolicy { return api.NetworkPolicy{AllowOutDomains: names} }

// clientHello returns a hello of over 5 KiB whose last bytes are the name, in as many TLS records.
func clientHello(name string, records int) (wire []byte) {
	const padding, serverName = 21, 0
	var b cryptobyte.Builder
	b.AddUint8(1)
	b.AddUint24LengthPrefixed(func(b *cryptobyte.Builder) {
		b.AddUint16(tls.VersionTLS12)
		b.AddBytes(make([]byte, 32+1))             // the random, and no session
		b.AddBytes([]byte{0, 2, 0xc0, 0x2b, 1, 0}) // one cipher suite, and no compression
		b.AddUint16LengthPrefixed(func(b *cryptobyte.Builder) {
			b.AddUint16(padding)
			b.AddUint16LengthPrefixed(func(b *cryptobyte.Builder) { b.AddBytes(make([]byte, 5<<10)) })
			b.AddUint16(serverName)
			b.AddUint16(uint16(len(name) + 5))
			b.AddUint16(uint16(len(name) + 3))
			b.AddUint8(0)
			b.AddUint16LengthPrefixed(func(b *cryptobyte.Builder) { b.AddBytes([]byte(name)) })
		})
	})
	message := b.BytesOrPanic()
	for part := range slices.Chunk(message, (len(message)+records-1)/records) {
		wire = append(binary.BigEndian.AppendUint16(append(wire, 22, 3, 1), uint16(len(part))), part...)
	}
	return wire
}

// sayHello is for an echo server on port 443, which sends the hello back.
func sayHello(address netip.Addr, name string) probe.Request {
	return probe.Request{Address: address.String() + ":443", Send: clientHello(name, 1), Until: name}
}

func TestNetworkReadsTheNameOfALongHelloHoweverItIsCut(t *testing.T) {
	w := sharedWorld(t)
	address, elsewhere := w.address(), w.address()
	allowed, denied := w.publish("allowed", address), w.publish("denied", address)
	origin, decoy := w.serveEcho(address, 443), w.serveEcho(elsewhere, 443)
	g := w.guest(allowNames(allowed))

	for _, cut := range []struct{ records, piece int }{{1, 0}, {1, 7}, {2, 0}, {2, 7}} {
		request := probe.Request{Address: origin.at, Send: clientHello(allowed, cut.records), Piece: cut.piece, Until: allowed}
		if got := g.probe(request); !bytes.Equal(got.Reply, request.Send) {
			t.Errorf("%+v: the origin sent back %d of %d bytes: %s", cut, len(got.Reply), len(request.Send), got.Error)
		}
		request.Send = clientHello(denied, cut.records)
		g.fails(wasReset, request)
	}
	g.fails(wasReset, probe.Request{Address: origin.at, Send: []byte("SSH-2.0-not-TLS\r\n")})
	g.gets(strings.ToUpper(allowed), sayHello(address, strings.ToUpper(allowed)))

	// The address that the guest dials plays no part.
	g.gets(allowed, sayHello(elsewhere, allowed))
	w.untouched(decoy)
	if n := origin.accepted.Load(); n != 6 || w.timesAsked(denied) > 0 {
		t.Errorf("the origin had %d connections, and the upstream %d queries for the denied name", n, w.timesAsked(denied))
	}
}

func TestNetworkFollowsAliasesWithoutAllowingThem(t *testing.T) {
	w := sharedWorld(t)
	address, name, middle, last := w.address(), w.name("www"), w.name("edge"), w.name("node")
	chain := []string{name + ". 300 CNAME " + middle + ".", middle + ". 300 CNAME " + last + ".", last + ". 300 A " + address.String()}
	for i, owner := range []string{name, middle, last} {
		w.answer(owner, chain[i:]...)
	}
	w.serveEcho(address, 443)
	g := w.guest(allowNames(name))
	g.resolves(name, address.String())
	hello := sayHello(address, name)
	hello.Address = name + ":443"
	g.gets(name, hello)
	for _, alias := range []string{middle, last} {
		g.fails(wasReset, sayHello(address, alias))
		g.resolves(alias, "")
	}
}

func TestNetworkResolverAnswersOnlyForAllowedNames(t *testing.T) {
	w := sharedWorld(t)
	address := w.address()
	below, deep, denied := w.publish("api", address), w.publish("a.b", address), w.publish("secret", address)
	w.answer(w.zone, w.zone+". 300 A "+address.String())
	many := w.name("many")
	var lines []string
	for i := range 100 {
		lines = append(lines, fmt.Sprintf("%s. 300 A 44.197.0.%d", many, i+1))
	}
	w.answer(many, lines...)
	otherUDP, datagrams := w.serveUDPEcho(address, 53)
	otherTCP := w.serveEcho(address, 53)
	policy := allowOut(address)
	policy.AllowOutDomains, policy.DenyOutDomains = []string{"*." + w.zone, denied}, []string{denied}
	g := w.guest(policy)

	g.resolves(below, address.String())
	g.resolves(strings.ToUpper(deep), address.String())
	g.resolves(w.zone, "")
	g.resolves("x"+w.zone, "")
	g.resolves(denied, "")
	if n := w.timesAsked(below); n != 1 {
		t.Errorf("two lookups made %d queries upstream", n)
	}

	for _, kind := range []uint16{dns.TypeAAAA, dns.TypeHTTPS, dns.TypeTXT} {
		if reply := g.lookup("udp", guestResolver, below, kind); reply.Rcode != dns.RcodeSuccess || len(reply.Answer) > 0 {
			t.Errorf("an allowed name gave\n%s", reply)
		}
		if reply := g.lookup("udp", guestResolver, denied, kind); reply.Rcode != dns.RcodeNameError {
			t.Errorf("a denied name gave\n%s", reply)
		}
	}

	if reply := g.lookup("udp", guestResolver, many, dns.TypeA); !reply.Truncated || len(reply.Answer) >= 100 {
		t.Errorf("over UDP it gave %d records, truncated: %v", len(reply.Answer), reply.Truncated)
	}
	if reply := g.lookup("tcp", guestResolver, many, dns.TypeA); reply.Truncated || len(reply.Answer) != 100 {
		t.Errorf("over TCP it gave %d records, truncated: %v", len(reply.Answer), reply.Truncated)
	}

	// Another server is never reached, though allow_out has it.
	for _, network := range []string{"udp", "tcp"} {
		if yes, no := g.lookup(network, otherUDP, below, dns.TypeA), g.lookup(network, otherUDP, denied, dns.TypeA); len(yes.Answer) != 1 || no.Rcode != dns.RcodeNameError {
			t.Errorf("another server over %s gave\n%s\n%s", network, yes, no)
		}
	}
	w.untouched(otherTCP)
	if n := w.timesAsked(denied) + w.timesAsked(w.zone) + w.timesAsked("x"+w.zone) + int(datagrams.Load()); n > 0 {
		t.Errorf("%d queries got out that should not", n)
	}

	// What is in the cache is filtered too.
	g.allow(allowNames(below))
	g.resolves(many, "")
}

func TestNetworkJudgesTheHostOfEveryRequestOnAConnection(t *testing.T) {
	w := sharedWorld(t)
	address := w.address()
	allowed, denied, web := w.publish("allowed", address), w.publish("denied", address), w.serveWeb(address)
	g := w.guest(allowNames(allowed))
	first, second := getText(allowed, "/first"), getText(denied, "/second")

	g.gets("served "+allowed, probe.Request{Keep: "web", Address: allowed + ":80", Send: []byte(first), Until: "/first\n"})
	g.gets("served "+allowed, probe.Request{Keep: "web", Send: []byte(first), Until: "/first\n"})
	g.fails(wasReset, probe.Request{Keep: "web", Send: []byte(second)})

	got := g.probe(probe.Request{Address: web.at, Send: []byte(first + second)})
	if !strings.Contains(got.Error, wasReset) || strings.Contains(string(got.Reply), "/second") {
		t.Errorf("two requests in one write gave %s", describeOutcomes(got))
	}
	g.fails(wasReset, probe.Request{Address: web.at, Send: []byte("GET / HTTP/1.0\r\n\r\n")})
	w.awaitNoneOpen(web)
	wantText(t, web.received(), strings.Repeat(first, 3))
	g.logsRefusal("name_not_listed", "")
}

func TestNetworkNeverDialsARefusedAddressForAnAllowedName(t *testing.T) {
	w := sharedWorld(t)
	public, listed := w.address(), w.address()
	policy := allowNames("*." + w.zone)
	policy.DenyOut = []string{listed.String()}
	g := w.guest(policy)
	good := w.serveWeb(public)

	for i, address := range []netip.Addr{netip.MustParseAddr("127.0.0.77"), netip.MustParseAddr("10.77.0.1"), netip.MustParseAddr("100.64.77.1"), listed} {
		var traps []*origin
		if address.IsLoopback() {
			traps = []*origin{w.listenHere(address, 80), w.listenHere(address, 443)}
		} else {
			if address != listed {
				w.Check(w.host.Add(address))
			}
			traps = []*origin{w.serveWeb(address), w.serveEcho(address, 443)}
		}
		always, later := w.publish(fmt.Sprint("always", i), address), w.name(fmt.Sprint("later", i))
		g.fails(wasReset, getOnce(good.at, always))
		g.fails(wasReset, sayHello(public, always))

		w.answer(later, later+". 0 A "+public.String())
		w.answer(later, later+". 0 A "+address.String())
		g.gets("served", getOnce(good.at, later))
		w.Eventually(later+" is refused", func() bool { return strings.Contains(g.probe(getOnce(good.at, later)).Error, wasReset) })
		w.untouched(traps...)
	}
	g.logsRefusal("deny_out", listed.String())
	g.logsRefusal("refused_range", "100.64.0.0/10")
}
