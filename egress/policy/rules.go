package policy

import (
	"net/netip"
	"strings"

	"github.com/rouse-vm/rouse/api"
)

// Rules is one sandbox's policy in the form that Decide reads. It never changes.
type Rules struct {
	subnet  netip.Prefix
	address netip.Addr

	// allow_out is split, since a wide block stands only for its public part.
	allowPublic, allowPeers   blocks
	denyOut, allowIn          blocks
	allowDomains, denyDomains patterns
}

// Compile validates doc for the sandbox that has address in subnet.
func Compile(doc api.NetworkPolicy, subnet netip.Prefix, address netip.Addr) (*Rules, error) {
	doc, err := Validate(doc, subnet)
	if err != nil {
		return nil, err
	}
	r := &Rules{
		subnet: subnet, address: address,
		denyOut: parseBlocks(doc.DenyOut), allowIn: parseBlocks(doc.AllowIn),
		allowDomains: doc.AllowOutDomains, denyDomains: doc.DenyOutDomains,
	}
	for _, block := range parseBlocks(doc.AllowOut) {
		if inside(block.prefix, subnet) {
			r.allowPeers = append(r.allowPeers, block)
		} else {
			r.allowPublic = append(r.allowPublic, block)
		}
	}
	return r, nil
}

func (r *Rules) hasDomainRules() bool { return len(r.allowDomains)+len(r.denyDomains) > 0 }

type listedBlock struct {
	prefix netip.Prefix
	entry  string
}

type blocks []listedBlock

func parseBlocks(valid []string) blocks {
	var list blocks
	for _, entry := range valid {
		list = append(list, listedBlock{netip.MustParsePrefix(entry), entry})
	}
	return list
}

// match returns the first entry that covers address, or "".
func (list blocks) match(address netip.Addr) string {
	for _, block := range list {
		if block.prefix.Contains(address) {
			return block.entry
		}
	}
	return ""
}

type patterns []string

// match returns the first entry that matches a name in normal spelling, or "".
func (list patterns) match(name string) string {
	for _, entry := range list {
		if entry == name || entry[0] == '*' && strings.HasSuffix(name, entry[1:]) {
			return entry
		}
	}
	return ""
}
