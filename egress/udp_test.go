package egress_test

import (
	"net/netip"
	"testing"

	"gvisor.dev/gvisor/pkg/tcpip/checksum"
	"gvisor.dev/gvisor/pkg/tcpip/header"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/egress"
	"github.com/rouse-vm/rouse/egress/nic"
	"github.com/rouse-vm/rouse/egress/policy"
)

func wantICMP(t *testing.T, g *guest, code header.ICMPv4Code, about netip.Addr) header.ICMPv4 {
	t.Helper()
	icmp := next(t, g.icmp)
	if icmp.Type() != header.ICMPv4DstUnreachable || icmp.Code() != code || checksum.Checksum(icmp, 0) != 0xffff ||
		header.IPv4(icmp.Payload()).DestinationAddress() != stackAddress(about) {
		t.Fatalf("got % x; want code %d about %s", icmp, code, about)
	}
	return icmp
}

func TestDatagramsFollowTheAddressLists(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	allowed, other := r.udpOrigin(), r.udpOrigin()
	g := r.guest("app", api.NetworkPolicy{AllowOut: []string{allowed.Addr().String()}})
	echoes(t, g.udp(allowed))
	send(t, g.udp(other), "ping")
	wantICMP(t, g, header.ICMPv4PortUnreachable, other.Addr())
	r.logged(g, policy.ReasonAddressNotListed)
	send(t, g.udp(netip.AddrPortFrom(allowed.Addr(), 8)), "ping")
	wantICMP(t, g, header.ICMPv4PortUnreachable, allowed.Addr())
}

func TestADatagramTooBigForThePathIsReportedAndPassesInFragments(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	g, origin := r.attach(r.parked("app", everywhere, 1500)), r.udpOrigin()
	payload := randomBytes(9000)
	g.sendIP(udpPacket(nic.Ends{Guest: g.at(4000), Remote: origin}, header.IPv4FlagDontFragment, payload))
	if mtu := wantICMP(t, g, header.ICMPv4FragmentationNeeded, origin.Addr()).MTU(); mtu != 1500 {
		t.Errorf("the path's MTU is given as %d", mtu)
	}
	conn := g.udp(origin)
	send(t, conn, string(payload))
	expect(t, conn, string(payload))
}

func TestTheIdlestUDPFlowMakesRoom(t *testing.T) {
	t.Parallel()
	r := newRig(t, func(l *egress.Limits) { l.UDPFlows = 4 })
	g, origin := r.guest("app", everywhere), r.udpOrigin()
	busy := g.udp(origin)
	for range 20 {
		echoes(t, busy)
		echoes(t, g.udp(origin))
	}
	if flows, opened := r.stats().Flows, r.logged(g, policy.ReasonAllowOut).Count; flows != 4 || opened != 21 {
		t.Errorf("%d flows are open, of %d", flows, opened)
	}
}

func TestPingIsRefused(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	g, to := r.guest("app", everywhere), r.address()
	g.sendIP(ipPacket(g.Address, to, header.ICMPv4ProtocolNumber, 0, []byte{8, 0, 0xf7, 0xff, 0, 0, 0, 0}))
	wantICMP(t, g, header.ICMPv4AdminProhibited, to)
	r.logged(g, policy.ReasonProtocol)
}
