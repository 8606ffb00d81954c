package egress_test

import (
	"fmt"
	"io"
	"net"
	"net/netip"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"
	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/header"
	"gvisor.dev/gvisor/pkg/tcpip/transport/tcp"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/egress"
	"github.com/rouse-vm/rouse/egress/control"
	"github.com/rouse-vm/rouse/egress/nic"
	"github.com/rouse-vm/rouse/egress/policy"
)

func TestAForgedSourceBorrowsNoNeighboursPolicy(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	neighbour, g := r.guest("neighbour", everywhere), r.guest("app", everywhere)
	ends := nic.Ends{Guest: neighbour.at(4000), Remote: r.origin(7, unreached(t))}
	g.sendIP(udpPacket(ends, 0, []byte("ping")))
	g.sendIP(tcpPacket(ends, header.TCPFlagSyn))
	next(t, g.resets)
	if entry, flows := r.logged(g, policy.ReasonForgedSource), r.stats().Flows; entry.Count != 2 || flows != 0 {
		t.Errorf("logged %+v, with %d flows", entry, flows)
	}
	if log := try(r.client.Log(t.Context(), neighbour.ID))(t); len(log) > 0 {
		t.Errorf("the neighbour's log has %+v", log)
	}
}

func TestMalformedFramesAreDroppedAndTheLinkGoesOn(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	g, origin := r.guest("app", everywhere), r.origin(7, echo)
	packet := udpPacket(nic.Ends{Guest: g.at(4000), Remote: nameserver}, 0, []byte("short"))
	for size := range len(packet) + 1 {
		g.sendIP(packet[:size])
	}
	echoes(t, g.connect(origin))
	r.logged(g, policy.ReasonMalformed)

	wire := g.connection()
	g.sendBytes([]byte("the rest of a frame"))
	eventually(t, "the daemon dials again", func() bool { return g.connection() != wire })
	echoes(t, g.connect(origin))
}

func TestAFloodOfConnectionsIsCappedForItsSandboxAlone(t *testing.T) {
	t.Parallel()
	r := newRig(t, func(l *egress.Limits) { l.Connections = 10 })
	g, neighbour, origin := r.guest("app", everywhere), r.guest("neighbour", everywhere), r.origin(7, echo)
	first := g.connect(origin)
	for port := range uint16(1000) {
		g.sendIP(tcpPacket(nic.Ends{Guest: g.at(1 + port), Remote: origin}, header.TCPFlagSyn))
	}
	r.logged(g, policy.ReasonLimit)
	echoes(t, neighbour.connect(origin))
	echoes(t, first)

	capped := r.guest("capped", everywhere)
	for range 9 {
		capped.connect(origin)
	}
	last := capped.connect(origin)
	wantRefused(t, capped, origin)
	last.Close()
	eventually(t, "a place is free", func() bool {
		_, err := capped.dial(origin)
		return err == nil
	})
}

func TestNewFlowsHaveARate(t *testing.T) {
	t.Parallel()
	r := newRig(t, func(l *egress.Limits) { l.FlowRate = 2 })
	g, origin := r.guest("app", everywhere), r.udpOrigin()
	for port := range uint16(500) {
		g.sendIP(udpPacket(nic.Ends{Guest: g.at(1 + port), Remote: origin}, 0, nil))
	}
	if entry := r.logged(g, policy.ReasonLimit); entry.Rule != "2 new flows a second" {
		t.Errorf("logged %+v", entry)
	}
	echoes(t, r.guest("neighbour", everywhere).udp(origin))
}

func TestAFloodOfQueriesIsCappedForItsSandboxAlone(t *testing.T) {
	t.Parallel()
	r := newRig(t, func(l *egress.Limits) { l.Lookups = 5 })
	r.publish("example.com. 60 A 44.1.1.1")
	g, neighbour := r.guest("app", everywhere), r.guest("neighbour", everywhere)
	for i := range 1000 {
		query := try(question(fmt.Sprint(i, ".slow.example.com"), dns.TypeA).Pack())(t)
		g.sendIP(udpPacket(nic.Ends{Guest: g.at(4000), Remote: nameserver}, 0, query))
	}
	eventually(t, "all are judged", func() bool { return r.stats().CacheMisses == 1000 })
	if reply := neighbour.lookup("example.com", dns.TypeA); len(reply.Answer) != 1 {
		t.Errorf("the neighbour got %v", reply)
	}
	r.logged(g, policy.ReasonLimit)
	if asked, log := len(r.upstreamSaw()), try(r.client.Log(t.Context(), g.ID))(t); asked > 200 || len(log) != control.LogSize {
		t.Errorf("%d queries went upstream, and the log has %d entries", asked, len(log))
	}
}

// It weighs the process's heap, so it runs alone.
func TestParkedSandboxesCostLittle(t *testing.T) {
	r := newRig(t)
	measure := func() (bytes, goroutines int) { return heap(), runtime.NumGoroutine() }
	bytesBefore, goroutinesBefore := measure()
	all := make([]control.Sandbox, 5000)
	for i := range all {
		address := netip.AddrFrom4([4]byte{10, 88, byte(1 + i>>8), byte(i)})
		all[i] = control.Sandbox{ID: fmt.Sprint("id", i), Name: fmt.Sprint("name", i), Address: address, Policy: api.NetworkPolicy{AllowOutDomains: []string{"*.example.com"}}}
	}
	must(t, r.client.Replace(t.Context(), all))
	bytes, goroutines := measure()
	t.Logf("%d bytes each", (bytes-bytesBefore)/len(all))
	if bytes-bytesBefore > 2048*len(all) || goroutines > goroutinesBefore+10 {
		t.Errorf("they took %d bytes and %d goroutines", bytes-bytesBefore, goroutines-goroutinesBefore)
	}
}

// It weighs the process's heap, so it runs alone.
func TestSmallWritesToAGuestThatDoesNotReadCostLittle(t *testing.T) {
	r := newRig(t)
	g := r.guest("app", api.NetworkPolicy{})
	g.shrink(4 << 10)
	conn := g.connect(nameserver)
	// Each is a bare header, and gets as short a refusal.
	const count, query = 15000, "\x00\x0c" + "id\x00\x00" + "\x00\x00\x00\x00\x00\x00\x00\x00"
	before := heap()
	send(t, conn, strings.Repeat(query, count))
	for last, answered := -1, 0; answered != last; time.Sleep(100 * time.Millisecond) {
		last, answered = answered, r.logged(g, policy.ReasonMalformed).Count
	}
	grown := heap() - before
	if t.Logf("%d KiB", grown>>10); grown > 3<<20 {
		t.Errorf("one connection took %d KiB", grown>>10)
	}
	expect(t, conn, strings.Repeat("\x00\x0c"+"id\x80\x01"+query[6:], count))
}

func heap() int {
	var memory runtime.MemStats
	runtime.GC()
	runtime.GC() // The first leaves what pools hold.
	runtime.ReadMemStats(&memory)
	return int(memory.HeapAlloc)
}

// It weighs the process's heap, so it runs alone.
func TestConnectionsPastTheRoomyOnesHoldLittleAndLoseNothing(t *testing.T) {
	const count = 32
	r := newRig(t, func(l *egress.Limits) { l.RoomyConnections = 0 })
	g := r.guest("app", everywhere)
	g.shrink(4 << 10)
	data := randomBytes(16 << 20)
	origin := r.origin(7, func(conn net.Conn) { _, _ = conn.Write(data) })
	before := heap()
	for range count {
		g.connect(origin)
	}
	for last, sent := uint64(0), uint64(1); sent != last; time.Sleep(200 * time.Millisecond) {
		last, sent = sent, r.stats().BytesIn
	}
	each := (heap() - before) / count
	if t.Logf("%d KiB each", each>>10); each > 200<<10 {
		t.Errorf("each took %d KiB", each>>10)
	}
	runtime.KeepAlive(data)

	conn, text := r.guest("other", everywhere).connect(r.origin(7, echo)), string(data[:4<<20])
	go func() { _, _ = io.WriteString(conn, text) }()
	expect(t, conn, text)
}

// shrink gives the guest's stack, which is weighed too, small buffers.
func (g *guest) shrink(size int) {
	if g.stack.SetTransportProtocolOption(tcp.ProtocolNumber, &tcpip.TCPReceiveBufferSizeRangeOption{Min: size, Default: size, Max: size}) != nil {
		g.t.Fatal("could not configure the guest")
	}
}

// It weighs the process's heap, so it runs alone.
func TestOnlyAFewStalledDownloadsHoldWideBuffers(t *testing.T) {
	const count = 8
	r := newRig(t)
	g := r.guest("app", everywhere)
	data := randomBytes(16 << 20)
	origin := r.origin(7, func(conn net.Conn) { _, _ = conn.Write(data) })
	g.shrink(128 << 10)
	before := heap()
	for range count {
		expect(t, g.connect(origin), string(data[:3<<20]))
	}
	for last, sent := uint64(0), uint64(1); sent != last; time.Sleep(200 * time.Millisecond) {
		last, sent = sent, r.stats().BytesIn
	}
	each := (heap() - before) / count
	if t.Logf("%d KiB each", each>>10); each > 800<<10 {
		t.Errorf("each took %d KiB", each>>10)
	}
	runtime.KeepAlive(data)
}
