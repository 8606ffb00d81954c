package egress_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/egress"
	"github.com/rouse-vm/rouse/egress/control"
	"github.com/rouse-vm/rouse/egress/nic"
	"github.com/rouse-vm/rouse/egress/policy"
	"github.com/rouse-vm/rouse/egress/resolver"
	"github.com/rouse-vm/rouse/internal/testbed/netns"
	"github.com/rouse-vm/rouse/internal/unixsock"
)

func TestMain(m *testing.M) { netns.Main(m) }

const patience = time.Minute

var (
	subnet     = netip.MustParsePrefix("10.88.0.0/16")
	nameserver = netip.MustParseAddrPort("10.88.0.1:53")
	everywhere = api.NetworkPolicy{AllowOut: []string{"0.0.0.0/0"}}
)

func domains(names ...string) api.NetworkPolicy { return api.NetworkPolicy{AllowOutDomains: names} }

// rig is a daemon, and a host that has its upstream DNS and the origins.
type rig struct {
	t      *testing.T
	host   *netns.Host
	config egress.Config
	socket string
	client *control.Client
	stop   func()
	guests []*guest

	// wake, if set, runs when the daemon asks for a hold.
	wake  atomic.Pointer[func(id string) error]
	holds atomic.Int32

	mu      sync.Mutex
	records []dns.RR
	asked   []*dns.Msg
}

func newRig(t *testing.T, adjust ...func(*egress.Limits)) *rig {
	t.Helper()
	r := &rig{t: t, host: netns.HostFor(t)}
	upstream := netip.AddrPortFrom(r.address(), 53).String()
	for _, server := range []*dns.Server{{Listener: try(r.host.Listen(upstream))(t)}, {PacketConn: try(r.host.ListenPacket(upstream))(t)}} {
		started := make(chan struct{})
		server.Handler, server.NotifyStartedFunc = dns.HandlerFunc(r.answer), func() { close(started) }
		go func() { _ = server.ActivateAndServe() }()
		<-started
		t.Cleanup(func() { _ = server.Shutdown() })
	}
	r.config = egress.Config{
		Subnet: subnet, Upstream: try(resolver.FromList([]string{upstream}))(t), Limits: egress.DefaultLimits(), Log: slog.New(slog.DiscardHandler),
	}
	for _, change := range adjust {
		change(&r.config.Limits)
	}
	r.start()
	t.Cleanup(func() { r.stop() })
	return r
}

func (r *rig) start() {
	r.socket = filepath.Join(r.t.TempDir(), "control")
	file := try(unixsock.ListenFile(r.socket))(r.t)
	defer file.Close()
	listener := try(net.FileListener(file))(r.t)
	ctx, cancel := context.WithCancel(context.Background())
	ended := make(chan error)
	go func() { ended <- egress.Serve(ctx, listener, r.config) }()
	r.stop = sync.OnceFunc(func() {
		cancel()
		if err := <-ended; err != nil {
			r.t.Error(err)
		}
	})
	r.client = try(control.Dial(ctx, r.socket, r.hold))(r.t)
}

func (r *rig) hold(_ context.Context, id string) (func(), error) {
	if wake := r.wake.Load(); wake != nil {
		if err := (*wake)(id); err != nil {
			return nil, err
		}
	}
	r.holds.Add(1)
	return func() { r.holds.Add(-1) }, nil
}

// parked makes a guest that the daemon knows, and has not attached.
func (r *rig) parked(name string, doc api.NetworkPolicy, mtu uint32) *guest {
	r.t.Helper()
	address := netip.AddrFrom4([4]byte{10, 88, 0, byte(2 + len(r.guests))})
	g := newGuest(r.t, control.Sandbox{ID: "id-" + name, Name: name, Address: address}, mtu)
	r.guests = append(r.guests, g)
	r.put(g, doc)
	return g
}

func (r *rig) guest(name string, doc api.NetworkPolicy) *guest {
	r.t.Helper()
	return r.attach(r.parked(name, doc, nic.MTU))
}

func (r *rig) attach(g *guest) *guest {
	r.t.Helper()
	must(r.t, r.client.Attach(r.t.Context(), g.ID, g.NIC))
	eventually(r.t, "the VMM accepts", func() bool { return g.connection() != nil })
	return g
}

func (r *rig) put(g *guest, doc api.NetworkPolicy) {
	r.t.Helper()
	g.Policy = doc
	sandbox := g.Sandbox
	sandbox.NIC = ""
	must(r.t, r.client.Put(r.t.Context(), sandbox))
}

func (r *rig) stats() control.Stats { return try(r.client.Stats(r.t.Context()))(r.t) }

func (r *rig) drained() {
	r.t.Helper()
	eventually(r.t, "every flow ends", func() bool { return r.stats().Flows == 0 })
}

// logged waits for a verdict with the reason, and returns the newest.
func (r *rig) logged(g *guest, reason policy.Reason) (found control.Entry) {
	r.t.Helper()
	eventually(r.t, "the log has "+string(reason), func() bool {
		for _, entry := range try(r.client.Log(r.t.Context(), g.ID))(r.t) {
			if entry.Reason == reason {
				found = entry
			}
		}
		return found.Count > 0
	})
	return found
}

func (r *rig) address() netip.Addr { return try(r.host.NewAddress())(r.t) }

// origin serves a port of a new address, which gets the names.
func (r *rig) origin(port uint16, handle func(net.Conn), names ...string) netip.AddrPort {
	r.t.Helper()
	at := netip.AddrPortFrom(r.address(), port)
	r.listen(at, handle)
	for _, name := range names {
		r.publish(fmt.Sprintf("%s. 60 A %s", name, at.Addr()))
	}
	return at
}

func (r *rig) listen(at netip.AddrPort, handle func(net.Conn)) {
	r.t.Helper()
	listener := try(r.host.Listen(at.String()))(r.t)
	r.t.Cleanup(func() { listener.Close() })
	go serve(listener, handle)
}

func (r *rig) udpOrigin() netip.AddrPort {
	r.t.Helper()
	at := netip.AddrPortFrom(r.address(), 7)
	conn := try(r.host.ListenPacket(at.String()))(r.t)
	r.t.Cleanup(func() { conn.Close() })
	go echoPackets(conn)
	return at
}

func (r *rig) publish(record string) {
	r.t.Helper()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.records = append(r.records, try(dns.NewRR(record))(r.t))
}

func (r *rig) unpublishAll() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.records = nil
}

// upstreamSaw leaves out the repeats that a stalled machine may cause.
func (r *rig) upstreamSaw() (names []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, query := range r.asked {
		names = append(names, query.Question[0].Name)
	}
	return slices.Compact(names)
}

// answer follows aliases as a recursive server does, and never answers for slow.example.com.
func (r *rig) answer(w dns.ResponseWriter, query *dns.Msg) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.asked = append(r.asked, query)
	reply := new(dns.Msg).SetReply(query)
	name := query.Question[0].Name
	if strings.HasSuffix(name, "slow.example.com.") {
		return
	}
	for _, record := range r.records {
		if record.Header().Name == name {
			reply.Answer = append(reply.Answer, record)
			if alias, ok := record.(*dns.CNAME); ok {
				name = alias.Target
			}
		}
	}
	if reply.Answer == nil {
		reply.Rcode = dns.RcodeNameError
	}
	if w.LocalAddr().Network() == "udp" {
		reply.Truncate(int(query.IsEdns0().UDPSize()))
	}
	_ = w.WriteMsg(reply)
}

func serve(listener net.Listener, handle func(net.Conn)) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		go func() {
			defer conn.Close()
			handle(conn)
		}()
	}
}

func echo(conn net.Conn) { _, _ = io.Copy(conn, conn) }

func echoPackets(conn net.PacketConn) {
	for buffer := make([]byte, 1<<16); ; {
		n, from, err := conn.ReadFrom(buffer)
		if err != nil {
			return
		}
		_, _ = conn.WriteTo(buffer[:n], from)
	}
}

// unreached is the handler of an origin that nothing may connect to.
func unreached(t *testing.T) func(net.Conn) {
	t.Helper()
	return func(conn net.Conn) { t.Errorf("%s was dialled", conn.LocalAddr()) }
}

func bound(t *testing.T, conn net.Conn) {
	t.Helper()
	_ = conn.SetDeadline(time.Now().Add(patience))
	t.Cleanup(func() { conn.Close() })
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func try[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		must(t, err)
		return value
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("waited in vain until %s", what)
		}
	}
}

func next[T any](t *testing.T, c <-chan T) T {
	t.Helper()
	select {
	case value := <-c:
		return value
	case <-time.After(patience):
		t.Fatal("nothing arrived")
		panic("unreachable")
	}
}

func send(t *testing.T, conn net.Conn, text string) {
	t.Helper()
	try(io.WriteString(conn, text))(t)
}

func expect(t *testing.T, conn io.Reader, want string) {
	t.Helper()
	got := make([]byte, len(want))
	if n, err := io.ReadFull(conn, got); string(got) != want {
		t.Fatalf("read %.200q, %v; want %.200q", got[:n], err, want)
	}
}

func echoes(t *testing.T, conn net.Conn) {
	t.Helper()
	send(t, conn, "ping")
	expect(t, conn, "ping")
}

func wantReset(t *testing.T, conn net.Conn) {
	t.Helper()
	if got, err := io.ReadAll(conn); len(got) > 0 || err == nil || !strings.Contains(err.Error(), "reset") {
		t.Fatalf("read %.200q, %v; want a reset", got, err)
	}
}

func wantRefused(t *testing.T, g *guest, to netip.AddrPort) {
	t.Helper()
	if _, err := g.dial(to); err == nil || errors.Is(err, context.DeadlineExceeded) || !strings.Contains(err.Error(), "refused") {
		t.Fatalf("%s: got %v; want a refusal", to, err)
	}
}

func wantSeen(t *testing.T, got []string, want ...string) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Fatalf("saw %q; want %q", got, want)
	}
}
