package policy

import (
	"cmp"
	"net/netip"
	"strings"
)

// Protocol is the kind of a flow.
type Protocol string

// The protocols.
const (
	TCP Protocol = "tcp"
	UDP Protocol = "udp"
	// DNS is the lookup of a name.
	DNS Protocol = "dns"
	// Other is any packet that is not TCP or UDP over IPv4.
	Other Protocol = "other"
)

// The ports that the policy treats apart.
const (
	PortDNS   = 53
	PortHTTP  = 80
	PortHTTPS = 443
)

// PeerZone is the top-level domain of sandboxes' names. It is never looked up upstream.
const PeerZone = "internal"

// Metadata is where a guest reads its identity.
var Metadata = netip.AddrPortFrom(netip.AddrFrom4([4]byte{169, 254, 169, 254}), PortHTTP)

// Flow is what a sandbox wants to reach. It has a name, an address or both.
type Flow struct {
	Protocol Protocol
	// Name may have any spelling.
	Name    string
	Address netip.Addr
	Port    uint16
}

// Peer is another sandbox of the node.
type Peer struct {
	// Each of these, if set, is a name in PeerZone.
	ID, Name string
	Rules    *Rules
}

// Node holds the facts that are in no policy.
type Node interface {
	// PeerAt and PeerNamed return the zero Peer if there is none.
	PeerAt(address netip.Addr) Peer
	PeerNamed(idOrName string) Peer
	IsHost(address netip.Addr) bool
}

// Decide gives every verdict. It depends on nothing but its arguments.
func Decide(r *Rules, flow Flow, node Node) Verdict {
	if flow.Name != "" || !flow.Address.IsValid() {
		var ok bool
		if flow.Name, ok = Name(flow.Name); !ok {
			return Refusal(ReasonBadName, "")
		}
	}
	peerName, inPeerZone := PeerName(flow.Name)
	switch {
	case flow.Protocol != DNS && flow.Protocol != TCP && flow.Protocol != UDP:
		return Refusal(ReasonProtocol, "")
	case inPeerZone:
		if rule := r.denyDomains.match(flow.Name); rule != "" {
			return Refusal(ReasonDenyOutDomains, rule)
		}
		return r.toPeer(flow, node.PeerNamed(peerName))
	case flow.Protocol == DNS:
		return r.lookup(flow.Name)
	case flow.Name != "":
		return r.toName(flow, node)
	case !flow.Address.Is4():
		return Refusal(ReasonProtocol, "")
	case flow.Port == PortDNS:
		return Verdict{Allow, ReasonResolver, ""}
	case flow.Protocol == TCP && netip.AddrPortFrom(flow.Address, flow.Port) == Metadata:
		return Verdict{Allow, ReasonMetadata, ""}
	case r.subnet.Contains(flow.Address):
		if r.allowPeers.match(flow.Address) == "" {
			return Refusal(ReasonAddressNotListed, "")
		}
		return r.toPeer(flow, node.PeerAt(flow.Address))
	}
	if refused, ok := r.offLimits(flow.Address, node); ok {
		return refused
	}
	if !r.byName(flow) {
		return r.toAddress(flow.Address)
	}
	if len(r.allowDomains) == 0 {
		return Refusal(ReasonNameNotListed, "")
	}
	return Verdict{Depends, ReasonNeedsName, ""}
}

// PeerName returns the sandbox that a name in normal spelling stands for, and
// whether the name lies in PeerZone at all.
func PeerName(name string) (string, bool) {
	if name == PeerZone {
		return "", true
	}
	return strings.CutSuffix(name, "."+PeerZone)
}

// byName reports whether the domain lists have taken the flow's port from allow_out.
func (r *Rules) byName(flow Flow) bool {
	return r.hasDomainRules() && flow.Protocol == TCP && (flow.Port == PortHTTP || flow.Port == PortHTTPS)
}

func (r *Rules) lookup(name string) Verdict {
	// The host's resolvers may know the names of its private network.
	if reversed, ok := strings.CutSuffix(name, ".in-addr.arpa"); ok {
		if address, err := netip.ParseAddr(reversed); err == nil {
			b := address.As4()
			if block, ok := nonPublic(netip.AddrFrom4([4]byte{b[3], b[2], b[1], b[0]})); ok {
				return Refusal(ReasonRefusedRange, block.String())
			}
		}
	}
	if !r.hasDomainRules() && len(r.allowPublic) > 0 {
		return Verdict{Allow, ReasonAllowOut, r.allowPublic[0].entry}
	}
	if rule := r.denyDomains.match(name); rule != "" {
		return Refusal(ReasonDenyOutDomains, rule)
	}
	if rule := r.allowDomains.match(name); rule != "" {
		return Verdict{Allow, ReasonAllowOutDomains, rule}
	}
	return Refusal(ReasonNameNotListed, "")
}

// toName judges a connection to a public name. Its address, once known, is the
// one that the name resolved to, and so earns none of the standing exceptions.
func (r *Rules) toName(flow Flow, node Node) Verdict {
	named := r.lookup(flow.Name)
	switch {
	case named.Action == Deny:
		return named
	case flow.Address.IsValid():
		if refused, ok := r.offLimits(flow.Address, node); ok {
			return refused
		}
		if !r.byName(flow) {
			return r.toAddress(flow.Address)
		}
		if rule := r.denyOut.match(flow.Address); rule != "" {
			return Refusal(ReasonDenyOut, rule)
		}
		return named
	case r.byName(flow):
		return named
	case len(r.allowPublic) == 0:
		return Refusal(ReasonAddressNotListed, "")
	}
	for _, block := range r.allowPublic {
		if block.prefix.Bits() == 0 {
			return Verdict{Allow, ReasonAllowOut, block.entry}
		}
	}
	return Verdict{Depends, ReasonNeedsAddress, ""}
}

func (r *Rules) toAddress(address netip.Addr) Verdict {
	if rule := r.allowPublic.match(address); rule != "" {
		return Verdict{Allow, ReasonAllowOut, rule}
	}
	if rule := r.denyOut.match(address); rule != "" {
		return Refusal(ReasonDenyOut, rule)
	}
	return Refusal(ReasonAddressNotListed, "")
}

func (r *Rules) toPeer(flow Flow, peer Peer) Verdict {
	if peer.Rules == nil {
		return Refusal(ReasonNoSuchPeer, "")
	}
	rule := r.allowPeers.match(peer.Rules.address)
	switch {
	case flow.Protocol == DNS && peer.Rules.address == r.address:
		return Verdict{Allow, ReasonResolver, ""}
	case rule == "":
		return Refusal(ReasonAddressNotListed, "")
	case peer.Rules.allowIn.match(r.address) == "":
		return Refusal(ReasonPeerRefuses, "")
	}
	if r.byName(flow) {
		byID, byName := peer.ID+"."+PeerZone, peer.Name+"."+PeerZone
		if denied := cmp.Or(r.denyDomains.match(byID), r.denyDomains.match(byName)); denied != "" {
			return Refusal(ReasonDenyOutDomains, denied)
		}
		if r.allowDomains.match(byID) == "" && r.allowDomains.match(byName) == "" {
			return Refusal(ReasonNameNotListed, "")
		}
	}
	return Verdict{Allow, ReasonPeer, rule}
}

// offLimits refuses an address that no socket of the host may be aimed at.
func (r *Rules) offLimits(address netip.Addr, node Node) (Verdict, bool) {
	if !address.Is4() {
		return Refusal(ReasonProtocol, ""), true
	}
	if block, ok := nonPublic(address); ok {
		return Refusal(ReasonRefusedRange, block.String()), true
	}
	if r.subnet.Contains(address) {
		return Refusal(ReasonRefusedRange, r.subnet.String()), true
	}
	return Refusal(ReasonHostAddress, ""), node.IsHost(address)
}

func nonPublic(address netip.Addr) (netip.Prefix, bool) {
	for _, ranges := range [][]addressRange{alwaysRefused, reserved} {
		for _, r := range ranges {
			if r.block.Contains(address) {
				return r.block, true
			}
		}
	}
	return netip.Prefix{}, false
}
