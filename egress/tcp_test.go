package egress_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/netip"
	"os"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sync/errgroup"
	"gvisor.dev/gvisor/pkg/tcpip/header"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/egress"
	"github.com/rouse-vm/rouse/egress/control"
	"github.com/rouse-vm/rouse/egress/nic"
	"github.com/rouse-vm/rouse/egress/policy"
)

func TestAConnectionIsRefusedAtItsFirstPacketUnlessAllowed(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	allowed, other := r.origin(7, echo), r.origin(7, unreached(t))
	g := r.guest("app", api.NetworkPolicy{})
	wantRefused(t, g, allowed)
	if entry := r.logged(g, policy.ReasonAddressNotListed); entry.Address != allowed.Addr() || entry.Port != 7 || entry.Action != policy.Deny {
		t.Errorf("logged %+v", entry)
	}

	r.put(g, api.NetworkPolicy{AllowOut: []string{allowed.Addr().String()}, DenyOut: []string{"0.0.0.0/0"}})
	echoes(t, g.connect(allowed))
	wantRefused(t, g, other)
	if entry := r.logged(g, policy.ReasonDenyOut); entry.Rule != "0.0.0.0/0" {
		t.Errorf("logged %+v", entry)
	}
	wantRefused(t, g, netip.AddrPortFrom(allowed.Addr(), 8))
	if entry := r.logged(g, policy.ReasonUnreachable); !strings.Contains(entry.Explain(), "connection refused") {
		t.Errorf("logged %+v", entry)
	}
	counted := control.VerdictCount{Protocol: policy.TCP, Action: policy.Allow, Reason: policy.ReasonAllowOut, Count: 2}
	if stats := r.stats(); !strings.Contains(fmt.Sprint(stats.Verdicts), fmt.Sprint(counted)) || stats.Attached != 1 || stats.BytesIn == 0 || stats.BytesOut == 0 {
		t.Errorf("the counters are %+v", stats)
	}
}

func TestTheHostAndPrivateRangesAreRefusedUnderTheWidestPolicy(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	g := r.guest("app", everywhere)
	private := netip.MustParseAddrPort("192.168.77.1:7")
	must(t, r.host.Add(private.Addr()))
	r.listen(private, unreached(t))
	wantRefused(t, g, private)

	// This process's namespace is the daemon's host, and takes over an origin's address.
	origin := r.origin(7, echo)
	echoes(t, g.connect(origin))
	own := origin.Addr()
	must(t, netlink.AddrReplace(try(netlink.LinkByName("lo"))(t), try(netlink.ParseAddr(own.String()+"/32"))(t)))
	listener := try(net.Listen("tcp4", ":0"))(t)
	defer listener.Close()
	go serve(listener, unreached(t))
	port := listener.Addr().(*net.TCPAddr).AddrPort().Port()
	wantRefused(t, g, netip.AddrPortFrom(own, port))
	r.logged(g, policy.ReasonHostAddress)
	wantRefused(t, g, netip.AddrPortFrom(netip.MustParseAddr("127.0.0.1"), port))
	wantRefused(t, g, netip.AddrPortFrom(nameserver.Addr(), port))
}

func TestAServerThatSpeaksFirstIsHeard(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	banner := func(conn net.Conn) { _, _ = io.WriteString(conn, "SSH-2.0\r\n") }
	g := r.guest("app", everywhere)
	expect(t, g.connect(r.origin(22, banner)), "SSH-2.0\r\n")
	expect(t, g.connect(r.origin(443, banner)), "SSH-2.0\r\n")
	r.put(g, api.NetworkPolicy{AllowOut: everywhere.AllowOut, AllowOutDomains: []string{"example.com"}})
	expect(t, g.connect(r.origin(22, banner)), "SSH-2.0\r\n")
}

func randomBytes(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return data
}

func TestMuchDataPassesBothWaysUnchanged(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	conn := r.guest("app", everywhere).connect(r.origin(7, echo))
	data := randomBytes(16 << 20)
	go func() {
		_, _ = conn.Write(data)
		_ = conn.CloseWrite()
	}()
	if got := try(io.ReadAll(conn))(t); !bytes.Equal(got, data) {
		t.Fatalf("%d bytes came back, of %d, or they differ", len(got), len(data))
	}
	r.drained()
}

// It counts the process's goroutines and files, so it runs alone.
func TestHalfClosedConnectionsAreAnsweredAndLeaveNothing(t *testing.T) {
	r := newRig(t)
	afterEOF := func(conn net.Conn) {
		request, _ := io.ReadAll(conn)
		fmt.Fprint(conn, len(request))
	}
	direct, proxied := r.origin(7, afterEOF), r.origin(443, afterEOF, "example.com")
	g := r.guest("app", api.NetworkPolicy{AllowOut: everywhere.AllowOut, AllowOutDomains: []string{"example.com"}})
	hello := clientHello("example.com", 0)
	ask := func(to netip.AddrPort) error {
		conn, err := g.dial(to)
		if err != nil {
			return err
		}
		defer conn.Close()
		_, _ = conn.Write(hello)
		_ = conn.CloseWrite()
		if got, err := io.ReadAll(conn); err != nil || string(got) != fmt.Sprint(len(hello)) {
			return fmt.Errorf("%s answered %q: %w", to, got, err)
		}
		return nil
	}
	must(t, ask(proxied))
	r.drained()
	files := func() int { return len(try(os.ReadDir("/proc/self/fd"))(t)) }
	goroutines, open := runtime.NumGoroutine(), files()
	var group errgroup.Group
	group.SetLimit(50)
	for range 500 {
		group.Go(func() error { return ask(direct) })
		group.Go(func() error { return ask(proxied) })
	}
	must(t, group.Wait())
	r.drained()
	eventually(t, "goroutines and files are given back", func() bool { return runtime.NumGoroutine() <= goroutines && files() <= open })
}

func TestAResetIsPassedOnAsOne(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	conn := r.guest("app", everywhere).connect(r.origin(7, func(conn net.Conn) {
		_, _ = conn.Read(make([]byte, 1))
		_ = conn.(*net.TCPConn).SetLinger(0)
	}))
	send(t, conn, "x")
	wantReset(t, conn)
	r.drained()
}

func TestAPolicyWriteClosesWhatItForbidsBeforeItReturns(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	ended := make(chan error, 1)
	kept, web := r.origin(7, echo), r.origin(443, echo)
	dropped := r.origin(7, func(conn net.Conn) {
		_, err := io.Copy(conn, conn)
		ended <- err
	})
	g := r.guest("app", everywhere)
	toKept, toDropped, toWeb, datagrams := g.connect(kept), g.connect(dropped), g.connect(web), g.udp(r.udpOrigin())
	for _, conn := range []net.Conn{toKept, toDropped, toWeb, datagrams} {
		echoes(t, conn)
	}
	r.put(g, api.NetworkPolicy{AllowOut: []string{kept.Addr().String(), web.Addr().String()}, AllowOutDomains: []string{"example.com"}})
	if flows := r.stats().Flows; flows != 1 {
		t.Errorf("%d flows are open", flows)
	}
	wantReset(t, toDropped)
	wantReset(t, toWeb)
	echoes(t, toKept)
	if err := next(t, ended); err == nil {
		t.Error("the origin saw an orderly end")
	}
}

func TestIdleFlowsAreClosedAndBusyOnesAreNot(t *testing.T) {
	t.Parallel()
	const idle = 4 * time.Second
	r := newRig(t, func(l *egress.Limits) { l.IdleTCP, l.IdleUDP = idle, idle })
	g, origin := r.guest("app", everywhere), r.origin(7, echo)
	start := time.Now()
	busy, quiet := g.connect(origin), g.connect(origin)
	echoes(t, g.udp(r.udpOrigin()))
	eventually(t, "only the busy flow is left", func() bool {
		echoes(t, busy)
		return r.stats().Flows == 1
	})
	if waited := time.Since(start); waited < idle {
		t.Errorf("closed after %s", waited)
	}
	wantReset(t, quiet)
	echoes(t, busy)
}

func TestMetadataIsTheGuestsOwnAndIsNeverForwarded(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	for _, g := range []*guest{r.guest("closed", api.NetworkPolicy{}), r.guest("open", everywhere), r.guest("named", domains("example.com"))} {
		client := http.Client{Transport: &http.Transport{
			DialContext: func(context.Context, string, string) (net.Conn, error) { return g.dial(policy.Metadata) },
		}}
		for path, want := range map[string]string{
			"/":        fmt.Sprintf(`200 {"id":%q,"name":%q,"address":"%s"}`, g.ID, g.Name, g.Address),
			"/name":    "200 " + g.Name,
			"/unknown": "404 the paths are",
		} {
			response, err := client.Get("http://metadata" + path)
			must(t, err)
			if got := fmt.Sprint(response.StatusCode, " ", string(try(io.ReadAll(response.Body))(t))); !strings.HasPrefix(got, want) {
				t.Errorf("%s: got %s; want %s", path, got, want)
			}
			response.Body.Close()
		}
		wantRefused(t, g, netip.AddrPortFrom(policy.Metadata.Addr(), 443))
	}
	r.drained()
}

func TestGuestsFailClosedAndRecoverWhenTheDaemonRestarts(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	g, origin := r.guest("app", everywhere), r.origin(7, echo)
	old, wire := g.connect(origin), g.connection()
	echoes(t, old)
	r.stop()
	next(t, r.client.Done())
	r.start()
	gone := control.Sandbox{ID: "gone", Name: "gone", Address: netip.MustParseAddr("10.88.9.9"), NIC: g.NIC + "-gone"}
	must(t, r.client.Replace(t.Context(), []control.Sandbox{gone, g.Sandbox}))
	eventually(t, "the VMM accepts", func() bool { return g.connection() != wire })
	echoes(t, g.connect(origin))

	must(t, r.client.Replace(t.Context(), []control.Sandbox{gone}))
	if stats := r.stats(); stats.Attached != 0 || stats.Flows != 0 {
		t.Errorf("after its removal: %+v", stats)
	}
}

func TestAConnectionThatWasNeverSeenIsResetAtOnce(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	g, origin := r.guest("child", everywhere), r.origin(7, unreached(t))
	for _, source := range []netip.AddrPort{g.at(4000), netip.MustParseAddrPort("10.88.0.99:4000")} {
		g.sendIP(tcpPacket(nic.Ends{Guest: source, Remote: origin}, header.TCPFlagAck))
		ip := next(t, g.resets)
		segment := header.TCP(ip.Payload())
		if ip.DestinationAddress() != stackAddress(source.Addr()) || segment.SequenceNumber() != 2000 ||
			!segment.IsChecksumValid(ip.SourceAddress(), ip.DestinationAddress(), 0, 0) {
			t.Errorf("%s got % x", source, ip)
		}
	}
}

func TestAPausedGuestHoldsNothingUpAndGoesOnAfterItsWake(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	g := r.guest("app", everywhere)
	endless := r.origin(19, func(conn net.Conn) {
		_, _ = conn.Read(make([]byte, 1))
		_, _ = io.Copy(conn, rand.NewChaCha8([32]byte{}))
	})
	var downloads []net.Conn
	for range 8 {
		downloads = append(downloads, g.connect(endless))
	}
	g.paused.Lock()
	for _, conn := range downloads {
		send(t, conn, "x")
	}
	eventually(t, "frames pile up", func() bool { return r.stats().BytesIn > 200<<10 })
	must(t, r.client.Park(t.Context(), g.ID))
	if flows := r.stats().Flows; flows != 0 {
		t.Errorf("%d flows outlived the park", flows)
	}
	wire := g.connection()
	g.paused.Unlock()
	r.attach(g)
	echoes(t, g.connect(r.origin(7, echo)))
	if g.connection() != wire {
		t.Error("a warm wake dialled the VMM again")
	}
}

func TestWhatTheDaemonCannotEnforceIsRefused(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	g := r.guest("app", everywhere)
	for want, sandbox := range map[string]control.Sandbox{
		"taken":        {ID: "b", Address: g.Address},
		"10.88.0.0/16": {ID: "b", Address: netip.MustParseAddr("10.89.0.2")},
		"loopback":     {ID: "b", Address: g.Address.Next(), Policy: api.NetworkPolicy{AllowOut: []string{"127.0.0.1"}}},
	} {
		if err := r.client.Put(t.Context(), sandbox); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v; want %q", err, want)
		}
	}
	if err := r.client.Attach(t.Context(), "b", g.NIC); err == nil {
		t.Error("a NIC was attached with no policy")
	}
}
