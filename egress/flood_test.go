package egress_test

import (
	"fmt"
	"net/netip"
	"runtime"
	"testing"

	"github.com/miekg/dns"
	"gvisor.dev/gvisor/pkg/tcpip/header"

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
	measure := func() (bytes, goroutines int) {
		var memory runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&memory)
		return int(memory.HeapAlloc), runtime.NumGoroutine()
	}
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
