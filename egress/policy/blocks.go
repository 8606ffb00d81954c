package policy

import (
	"net/netip"
	"strings"
)

// addressRange is a block that is not on the public internet.
type addressRange struct {
	block netip.Prefix
	use   string
}

// alwaysRefused may be named in no list, the sandbox's own subnet aside.
var alwaysRefused = []addressRange{
	{netip.MustParsePrefix("10.0.0.0/8"), "private"},
	{netip.MustParsePrefix("172.16.0.0/12"), "private"},
	{netip.MustParsePrefix("192.168.0.0/16"), "private"},
	{netip.MustParsePrefix("100.64.0.0/10"), "carrier-grade NAT"},
	{netip.MustParsePrefix("127.0.0.0/8"), "loopback"},
	{netip.MustParsePrefix("169.254.0.0/16"), "link-local"},
	{netip.MustParsePrefix("224.0.0.0/4"), "multicast"},
}

// reserved may not be allowed. It is the rest of IANA's IPv4 special-purpose
// registry, without the blocks that are globally reachable as a whole.
var reserved = []addressRange{
	{netip.MustParsePrefix("0.0.0.0/8"), `"this network"`},
	{netip.MustParsePrefix("192.0.0.0/24"), "IETF protocol"},
	{netip.MustParsePrefix("192.0.2.0/24"), "documentation"},
	{netip.MustParsePrefix("192.88.99.0/24"), "6to4 relay"},
	{netip.MustParsePrefix("198.18.0.0/15"), "benchmarking"},
	{netip.MustParsePrefix("198.51.100.0/24"), "documentation"},
	{netip.MustParsePrefix("203.0.113.0/24"), "documentation"},
	{netip.MustParsePrefix("240.0.0.0/4"), "reserved"},
	// Not in the registry: on Azure it leads to the platform's agent, which serves the host's secrets.
	{netip.MustParsePrefix("168.63.129.16/32"), "cloud platform"},
	// The only block that is wider than each of these and has no public part.
	{netip.MustParsePrefix("224.0.0.0/3"), "multicast and reserved"},
}

// blockRule reads an IPv4 block or address, and has check judge it.
func blockRule(check func(netip.Prefix) *refusal) rule {
	return func(entry string) (string, *refusal) {
		block, err := parseBlock(entry)
		if err != nil {
			return "", malformed("is not an IPv4 address or a CIDR block such as 8.8.8.0/24")
		}
		if !block.Addr().Is4() {
			return "", notPermitted("is IPv6, and sandboxes have only IPv4")
		}
		if refused := check(block.Masked()); refused != nil {
			return "", refused
		}
		// Masking would quietly open a whole block for what may be a typing error.
		if block != block.Masked() {
			return "", malformed("has address bits past its length; write %s for the block or %s/32 for the address", block.Masked(), block.Addr())
		}
		return block.String(), nil
	}
}

func parseBlock(entry string) (netip.Prefix, error) {
	if strings.Contains(entry, "/") {
		return netip.ParsePrefix(entry)
	}
	address, err := netip.ParseAddr(entry)
	return netip.PrefixFrom(address, address.BitLen()), err
}

func inside(block, outer netip.Prefix) bool {
	return outer.Contains(block.Addr()) && block.Bits() >= outer.Bits()
}

// outside refuses a block that lies in one of ranges. A wider block passes, and
// stands for its public part.
func outside(block netip.Prefix, ranges []addressRange) *refusal {
	for _, r := range ranges {
		if inside(block, r.block) {
			return notPermitted("lies in the %s range %s, which is refused whatever the policy says", r.use, r.block)
		}
	}
	return nil
}

func denyOut(block netip.Prefix) *refusal { return outside(block, alwaysRefused) }

// ownSubnet is the subnet that a sandbox shares with its peers.
type ownSubnet netip.Prefix

func (s ownSubnet) allowOut(block netip.Prefix) *refusal {
	if inside(block, netip.Prefix(s)) {
		return nil
	}
	if refused := outside(block, alwaysRefused); refused != nil {
		return refused
	}
	return outside(block, reserved)
}

func (s ownSubnet) allowIn(block netip.Prefix) *refusal {
	if inside(block, netip.Prefix(s)) {
		return nil
	}
	return notPermitted("is not inside the sandbox's subnet %s, and nothing else can reach a sandbox", netip.Prefix(s))
}
