package network

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/egress/policy"
)

// Facts are what the effect of a policy depends on, besides itself.
type Facts struct {
	Subnet               netip.Prefix
	NoEgress, DomainsOff bool
	// Taken reports whether a sandbox has an address.
	Taken func(netip.Addr) bool
	// Elsewhere, if not nil, reports whether an address is for another node to give out.
	Elsewhere func(netip.Addr) bool
}

// Notices says where a valid policy does less than it may seem to.
func Notices(doc api.NetworkPolicy, facts Facts) (notices []string) {
	if facts.NoEgress && len(doc.AllowOut)+len(doc.AllowIn)+len(doc.AllowOutDomains) > 0 {
		return []string{"roused runs with --no-egress, so these rules carry no traffic"}
	}
	if doc.HasDomainRules() && len(doc.AllowOut) > 0 {
		notices = append(notices, "the policy has domain rules, so allow_out no longer opens TCP ports 80 and 443, "+
			"and public names resolve only if they are in allow_out_domains")
	}
	switch {
	case len(doc.AllowOutDomains) > 0 && facts.DomainsOff:
		notices = append(notices, "the egress_domains gate is off, so allow_out_domains opens nothing")
	case len(doc.AllowOutDomains) == 0 && len(doc.DenyOutDomains) > 0:
		notices = append(notices, "deny_out_domains only takes names from allow_out_domains, which is empty: no name is allowed")
	}
	for _, denied := range blocks(doc.DenyOut) {
		// With names allowed, it still has an effect on what they lead to.
		if at := slices.IndexFunc(blocks(doc.AllowOut), denied.Overlaps); at >= 0 && len(doc.AllowOutDomains) == 0 {
			notices = append(notices, fmt.Sprintf("deny_out has %s, but allow_out has %s and wins where both match", denied, doc.AllowOut[at]))
		}
	}
	for _, block := range PeerBlocks(doc, facts.Subnet) {
		notice := fmt.Sprintf("no sandbox has the address %s", block.Addr())
		if facts.Elsewhere != nil && facts.Elsewhere(block.Addr()) {
			notice = fmt.Sprintf("no sandbox on this node has the address %s, and sandboxes reach only those on their own node", block.Addr())
		}
		if block.IsSingleIP() && !facts.Taken(block.Addr()) && !slices.Contains(notices, notice) {
			notices = append(notices, notice)
		}
	}
	return notices
}

// PeerBlocks lists the blocks of a policy that stand for other sandboxes.
func PeerBlocks(doc api.NetworkPolicy, subnet netip.Prefix) []netip.Prefix {
	if len(doc.AllowOut)+len(doc.AllowIn) == 0 {
		return nil
	}
	// A template keeps its entries as they were spelled.
	doc, _ = policy.Validate(api.NetworkPolicy{AllowOut: doc.AllowOut, AllowIn: doc.AllowIn}, subnet)
	return slices.DeleteFunc(blocks(slices.Concat(doc.AllowOut, doc.AllowIn)), func(block netip.Prefix) bool {
		return block.Bits() < subnet.Bits() || !subnet.Contains(block.Addr())
	})
}

func blocks(entries []string) (list []netip.Prefix) {
	for _, entry := range entries {
		block, _ := netip.ParsePrefix(entry)
		list = append(list, block)
	}
	return list
}
