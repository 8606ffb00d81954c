package egress_test

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/crypto/cryptobyte"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/egress"
	"github.com/rouse-vm/rouse/egress/policy"
)

// clientHello has padding before the name, and is cut into records at cuts.
func clientHello(name string, padding int, cuts ...int) []byte {
	var b cryptobyte.Builder
	b.AddUint8(1)
	b.AddUint24LengthPrefixed(func(b *cryptobyte.Builder) {
		b.AddBytes(slices.Concat([]byte{3, 3}, make([]byte, 32), []byte{0, 0, 2, 0x13, 1, 1, 0}))
		b.AddUint16LengthPrefixed(func(b *cryptobyte.Builder) {
			b.AddUint16(21)
			b.AddUint16LengthPrefixed(func(b *cryptobyte.Builder) { b.AddBytes(make([]byte, padding)) })
			b.AddBytes(append([]byte{0, 0, 0, byte(len(name) + 5), 0, byte(len(name) + 3), 0, 0, byte(len(name))}, name...))
		})
	})
	message := b.BytesOrPanic()
	var records []byte
	start := 0
	for _, end := range append(cuts, len(message)) {
		records = append(append(records, 22, 3, 1, byte((end-start)>>8), byte(end-start)), message[start:end]...)
		start = end
	}
	return records
}

func (g *guest) hello(to netip.AddrPort, name string) net.Conn {
	g.t.Helper()
	conn := g.connect(to)
	send(g.t, conn, string(clientHello(name, 0)))
	return conn
}

func (g *guest) reaches(to netip.AddrPort, name string) net.Conn {
	g.t.Helper()
	conn := g.hello(to, name)
	expect(g.t, conn, string(clientHello(name, 0)))
	return conn
}

func TestTheServerNameDecidesHoweverTheHelloArrives(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	origin := r.origin(443, echo, "example.com", "other.org")
	g := r.guest("app", domains("example.com"))
	for _, c := range []struct {
		write int
		cuts  []int
	}{{1 << 20, nil}, {7, nil}, {1 << 20, []int{3000}}, {100, []int{1, 2, 6000}}} {
		for name, allowed := range map[string]bool{"example.com": true, "EXAMPLE.com.": true, "other.org": false, "example.com\x00.other.org": false} {
			conn, hello := g.connect(origin), clientHello(name, 6000, c.cuts...)
			for part := range slices.Chunk(hello, c.write) {
				send(t, conn, string(part))
			}
			if allowed {
				expect(t, conn, string(hello))
			} else {
				wantReset(t, conn)
			}
		}
	}
	wantSeen(t, r.upstreamSaw(), "example.com.")
}

func TestAConnectionThatNamesNoHostIsReset(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	g := r.guest("app", api.NetworkPolicy{AllowOut: everywhere.AllowOut, AllowOutDomains: []string{"*.example.com"}})
	secure, plain := r.origin(443, unreached(t)), r.origin(80, unreached(t))
	for _, to := range []netip.AddrPort{secure, plain} {
		for _, text := range []string{"SSH-2.0-client\r\n", "GET / HTTP/1.0\r\n\r\n", get(to.Addr().String())} {
			conn := g.connect(to)
			send(t, conn, text)
			wantReset(t, conn)
		}
	}
	// The part of it that fits in the log is an allowed name.
	wantReset(t, g.hello(secure, strings.Repeat("a.", 33)+"aa.example.com/"))
	r.logged(g, policy.ReasonNoName)
	wantSeen(t, r.upstreamSaw())
	r.drained()
}

func TestASilentConnectionToTheProxyIsReset(t *testing.T) {
	t.Parallel()
	r := newRig(t, func(l *egress.Limits) { l.NameTime = 2 * time.Second })
	g := r.guest("app", domains("example.com"))
	for _, conn := range []net.Conn{g.connect(r.origin(443, unreached(t))), g.connect(r.origin(80, unreached(t)))} {
		wantReset(t, conn)
	}
	if entry := r.logged(g, policy.ReasonNoName); !strings.Contains(entry.Rule, "timeout") {
		t.Errorf("logged %+v", entry)
	}
}

func TestAliasesOfAnAllowedNameAreFollowedAndNotAllowed(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.publish("example.com. 60 CNAME one.cdn.net.")
	r.publish("one.cdn.net. 60 CNAME two.cdn.net.")
	origin := r.origin(443, echo, "two.cdn.net")
	g := r.guest("app", domains("example.com"))
	if reply := g.lookup("example.com", dns.TypeA); len(reply.Answer) != 3 {
		t.Fatalf("got %v", reply)
	}
	g.reaches(origin, "example.com")
	wantReset(t, g.hello(origin, "one.cdn.net"))
	wantReset(t, g.hello(origin, "two.cdn.net"))
}

func TestTheProxyDialsTheNamesAddressAndNotTheGuests(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.publish(fmt.Sprint("example.com. 60 A ", r.address()))
	r.origin(443, echo, "example.com")
	g := r.guest("app", domains("example.com"))
	g.reaches(r.origin(443, unreached(t)), "example.com")
}

func TestEveryAddressOfANameIsVettedEachTime(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	origin, denied := r.origin(443, echo), r.origin(443, unreached(t))
	g := r.guest("app", api.NetworkPolicy{
		AllowOutDomains: []string{"example.com"}, AllowOut: []string{"0.0.0.0/0", subnet.String()}, DenyOut: []string{denied.Addr().String()},
	})
	peer := r.guest("peer", fromPeers)
	peer.listen(443, unreached(t))
	loopback := try(net.Listen("tcp4", "127.0.0.7:443"))(t)
	defer loopback.Close()
	go serve(loopback, unreached(t))
	bad := []netip.Addr{denied.Addr(), peer.Address, netip.MustParseAddr("127.0.0.7")}
	for _, text := range []string{"172.16.5.5", "100.64.5.5"} {
		address := netip.MustParseAddr(text)
		must(t, r.host.Add(address))
		r.listen(netip.AddrPortFrom(address, 443), unreached(t))
		bad = append(bad, address)
	}
	for _, address := range bad {
		r.unpublishAll()
		r.publish(fmt.Sprint("example.com. 0 A ", address))
		wantReset(t, g.hello(origin, "example.com"))
		r.publish(fmt.Sprint("example.com. 0 A ", origin.Addr()))
		g.reaches(origin, "example.com")
	}
	r.logged(g, policy.ReasonDenyOut)
	if entry := r.logged(g, policy.ReasonRefusedRange); entry.Name != "example.com" || entry.Rule != "100.64.0.0/10" {
		t.Errorf("logged %+v", entry)
	}
}

func TestAPolicyWriteClosesProxiedConnectionsByNameAndByAddress(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	shared, other := r.origin(443, echo, "a.example.com", "b.example.com"), r.origin(443, echo, "c.example.com")
	g := r.guest("app", domains("*.example.com"))
	a, b, c := g.reaches(shared, "a.example.com"), g.reaches(shared, "b.example.com"), g.reaches(shared, "c.example.com")
	r.put(g, api.NetworkPolicy{AllowOutDomains: []string{"*.example.com"}, DenyOutDomains: []string{"b.example.com"}, DenyOut: []string{other.Addr().String()}})
	wantReset(t, b)
	wantReset(t, c)
	r.put(g, everywhere)
	echoes(t, a)
}

func get(host string) string { return "GET / HTTP/1.1\r\nHost: " + host + "\r\n\r\n" }

func page(body string) string {
	return fmt.Sprintf("HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s", len(body), body)
}

// website answers each request with its own name and the request's body.
func website(name string, seen chan<- string) func(net.Conn) {
	return func(conn net.Conn) {
		for requests := bufio.NewReader(conn); ; {
			request, err := http.ReadRequest(requests)
			if err != nil {
				return
			}
			offer(seen, request.Host)
			if request.Header.Get("Expect") != "" {
				fmt.Fprint(conn, "HTTP/1.1 100 Continue\r\n\r\n")
			}
			body, _ := io.ReadAll(request.Body)
			switch {
			case request.Header.Get("Upgrade") != "" && request.URL.Path == "/switch":
				fmt.Fprint(conn, "HTTP/1.1 101 Switching Protocols\r\n\r\n")
				_, _ = io.Copy(conn, requests)
			case request.URL.Path == "/close":
				fmt.Fprint(conn, "HTTP/1.0 200 OK\r\n\r\nto the end")
				return
			case request.Method == http.MethodHead:
				fmt.Fprint(conn, strings.TrimSuffix(page(name), name))
			default:
				fmt.Fprint(conn, page(name+string(body)))
			}
		}
	}
}

func TestTheHostOfEveryRequestIsJudged(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	seen := make(chan string, 10)
	origin := r.origin(80, website("a", seen), "example.com", "other.org")
	g := r.guest("app", domains("example.com"))
	const head = " HTTP/1.1\r\nHost: example.com\r\n"
	for _, first := range []string{
		get("example.com"),
		"GET /" + head + "Connection: Upgrade\r\nUpgrade: websocket\r\n\r\n",
		"GET /switch" + head + "Connection: Upgrade\r\nUpgrade: h2c\r\n\r\n",
		"POST /" + head + "Transfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
	} {
		for _, pipelined := range []bool{false, true} {
			conn := g.connect(origin)
			if pipelined {
				send(t, conn, first+get("other.org"))
				// This guest drops what is unread when a reset comes.
				if _, err := io.ReadAll(conn); err == nil {
					t.Fatal("there was no reset")
				}
			} else {
				send(t, conn, first)
				expect(t, conn, page("a"))
				send(t, conn, get("other.org"))
				wantReset(t, conn)
			}
			if host := next(t, seen); host != "example.com" || len(seen) > 0 {
				t.Fatalf("after %q the origin saw %s and %d more", first, host, len(seen))
			}
		}
	}
	r.drained()
}

func TestHTTPWorksThroughTheProxy(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	origin := r.origin(80, website("a", nil), "a.example.com")
	r.origin(80, website("b", nil), "b.example.com")
	g := r.guest("app", domains("*.example.com"))
	const head = " HTTP/1.1\r\nHost: A.example.com:80\r\n"
	large := string(randomBytes(2 << 20))
	conn := g.connect(origin)
	for _, step := range [][2]string{
		{get("a.example.com") + get("b.example.com") + get("a.example.com"), page("a") + page("b") + page("a")},
		{"HEAD /" + head + "\r\n", strings.TrimSuffix(page("a"), "a")},
		{"POST /" + head + "Content-Length: 3\r\nExpect: 100-continue\r\n\r\n", "HTTP/1.1 100 Continue\r\n\r\n"},
		{"xyz", page("axyz")},
		{"POST /" + head + "Transfer-Encoding: chunked\r\n\r\n2\r\nxy\r\n1\r\nz\r\n0\r\nSum: 1\r\n\r\n", page("axyz")},
		{"PUT /" + head + fmt.Sprint("Content-Length: ", len(large), "\r\n\r\n") + large, page("a" + large)},
		{"GET /switch" + head + "Connection: Upgrade\r\nUpgrade: websocket\r\n\r\nearly", "HTTP/1.1 101 Switching Protocols\r\n\r\nearly"},
		{"\x00frames", "\x00frames"},
	} {
		send(t, conn, step[0])
		expect(t, conn, step[1])
	}
	conn.Close()

	for request, want := range map[string]string{"GET /close" + head + "\r\n": "HTTP/1.0 200 OK\r\n\r\nto the end", get("b.example.com"): page("b")} {
		conn = g.connect(origin)
		send(t, conn, request)
		must(t, conn.CloseWrite())
		if got := try(io.ReadAll(conn))(t); string(got) != want {
			t.Errorf("got %q; want %q", got, want)
		}
	}
	r.drained()
}

func TestAnOriginLearnsThatTheGuestStoppedWaiting(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	asked := make(chan struct{})
	conn := r.guest("app", domains("example.com")).connect(r.origin(80, func(conn net.Conn) {
		close(asked)
		_, _ = io.Copy(io.Discard, conn)
	}, "example.com"))
	send(t, conn, get("example.com"))
	next(t, asked)
	conn.Close()
	r.drained()
}
