package policy_test

import (
	"net/netip"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/egress/policy"
)

var (
	self   = netip.MustParseAddr("10.88.0.2")
	dbAt   = netip.MustParseAddr("10.88.0.3")
	hostAt = netip.MustParseAddr("44.0.0.9")
)

// node has one peer, db.
type node struct{ db policy.Peer }

func (n node) PeerAt(address netip.Addr) policy.Peer {
	if address != dbAt {
		return policy.Peer{}
	}
	return n.db
}

func (n node) PeerNamed(name string) policy.Peer {
	if name != n.db.Name {
		return policy.Peer{}
	}
	return n.db
}

func (node) IsHost(address netip.Addr) bool { return address == hostAt }

func decide(doc, db api.NetworkPolicy, flow policy.Flow) policy.Verdict {
	compile := func(doc api.NetworkPolicy, address netip.Addr) *policy.Rules {
		rules, err := policy.Compile(doc, subnet, address)
		if err != nil {
			panic(err)
		}
		return rules
	}
	return policy.Decide(compile(doc, self), flow, node{policy.Peer{Name: "db", Rules: compile(db, dbAt)}})
}

func TestVerdictsNameTheRuleThatDecided(t *testing.T) {
	words := strings.Fields
	var (
		none     = api.NetworkPolicy{}
		open     = api.NetworkPolicy{AllowOut: words("0.0.0.0/0")}
		blocks   = api.NetworkPolicy{AllowOut: words("44.1.0.0/16 10.88.0.0/24"), DenyOut: words("44.0.0.0/8")}
		denyOnly = api.NetworkPolicy{AllowOut: words("0.0.0.0/0 10.88.0.3"), DenyOutDomains: words("bad.org")}
		names    = api.NetworkPolicy{
			AllowOut: words("44.1.0.0/16 10.88.0.3"), DenyOut: words("44.1.1.0/24"),
			AllowOutDomains: words("*.example.com db.internal"), DenyOutDomains: words("*.bad.example.com"),
		}
	)
	for _, c := range []struct {
		doc           api.NetworkPolicy
		protocol      policy.Protocol
		name, address string
		port          uint16
		want          string
	}{
		{none, "tcp", "", "44.1.1.1", 443, "deny address_not_listed"},
		{none, "udp", "", "44.1.1.1", 53, "allow resolver"},
		{none, "tcp", "", "169.254.169.254", 80, "allow metadata"},
		{none, "dns", "example.com", "", 0, "deny name_not_listed"},
		{open, "udp", "", "169.254.169.254", 80, "deny refused_range 169.254.0.0/16"},
		{open, "tcp", "", "203.0.113.1", 80, "deny refused_range 203.0.113.0/24"},
		{open, "tcp", "", "168.63.129.16", 80, "deny refused_range 168.63.129.16/32"},
		{open, "tcp", "", "44.0.0.9", 22, "deny host_address"},
		{open, "tcp", "", "10.88.0.3", 22, "deny address_not_listed"},
		{open, "tcp", "", "::ffff:44.1.1.1", 22, "deny protocol"},
		{open, "other", "", "44.1.1.1", 0, "deny protocol"},
		{open, "dns", "example.com", "", 0, "allow allow_out 0.0.0.0/0"},
		{open, "tcp", "example.com", "", 22, "allow allow_out 0.0.0.0/0"},
		{open, "dns", "1.1.1.44.in-addr.arpa", "", 0, "allow allow_out 0.0.0.0/0"},
		{open, "dns", "1.1.1.10.in-addr.arpa", "", 0, "deny refused_range 10.0.0.0/8"},
		{open, "dns", "corp.internal", "", 0, "deny no_such_peer"},
		{open, "tcp", "0x7f.1", "", 80, "deny bad_name"},
		{blocks, "tcp", "", "44.1.1.1", 443, "allow allow_out 44.1.0.0/16"},
		{blocks, "udp", "", "44.2.1.1", 443, "deny deny_out 44.0.0.0/8"},
		{blocks, "tcp", "example.com", "", 443, "depends needs_address"},
		{blocks, "tcp", "db.internal", "", 80, "allow peer 10.88.0.0/24"},
		{blocks, "tcp", "", "10.88.0.4", 80, "deny no_such_peer"},
		{denyOnly, "tcp", "", "44.1.1.1", 443, "deny name_not_listed"},
		{denyOnly, "dns", "example.com", "", 0, "deny name_not_listed"},
		{denyOnly, "tcp", "", "10.88.0.3", 80, "deny name_not_listed"},
		{denyOnly, "tcp", "", "10.88.0.3", 5432, "allow peer 10.88.0.3/32"},
		{names, "tcp", "", "10.88.0.3", 80, "allow peer 10.88.0.3/32"},
		{names, "tcp", "", "44.1.1.1", 80, "depends needs_name"},
		{names, "udp", "", "44.1.1.1", 443, "allow allow_out 44.1.0.0/16"},
		{names, "tcp", "a.b.example.com", "44.2.1.1", 443, "allow allow_out_domains *.example.com"},
		{names, "tcp", "a.example.com", "44.1.1.1", 443, "deny deny_out 44.1.1.0/24"},
		{names, "tcp", "a.example.com", "169.254.169.254", 80, "deny refused_range 169.254.0.0/16"},
		{names, "tcp", "a.example.com", "44.2.1.1", 22, "deny address_not_listed"},
		{names, "tcp", "example.com", "", 443, "deny name_not_listed"},
		{names, "tcp", "notexample.com", "", 443, "deny name_not_listed"},
		{names, "tcp", "a.bad.example.com", "", 443, "deny deny_out_domains *.bad.example.com"},
		{names, "dns", `evil\.example.com`, "", 0, "deny bad_name"},
		{names, "dns", ".example.com", "", 0, "deny bad_name"},
	} {
		address, _ := netip.ParseAddr(c.address)
		flow := policy.Flow{Protocol: c.protocol, Name: c.name, Address: address, Port: c.port}
		v := decide(c.doc, api.NetworkPolicy{AllowIn: words("10.88.0.2")}, flow)
		if got := strings.TrimSpace(string(v.Action) + " " + string(v.Reason) + " " + v.Rule); got != c.want || v.Explain() == "" || !strings.Contains(v.Explain(), v.Rule) {
			t.Errorf("%+v under %+v: got %s (%s); want %s", flow, c.doc, got, v.Explain(), c.want)
		}
	}
}

// The generators draw from few values, so that entries and flows often meet.
var (
	publicBlocks = []string{"0.0.0.0/0", "8.0.0.0/6", "44.0.0.0/8", "44.1.0.0/16", "44.1.1.1/32", "128.0.0.0/1"}
	peerBlocks   = []string{"10.88.0.0/16", "10.88.0.2/32", "10.88.0.3/32", "10.88.1.0/24"}
	entries      = []string{"example.com", "*.example.com", "a.example.com", "*.a.example.com", "bücher.org", "db.internal"}
	hostNames    = []string{"example.com", "a.example.com", "b.a.example.com", "aexample.com", "bücher.org", "db.internal"}
	addresses    = []string{"44.1.1.1", "44.1.2.2", "44.2.2.2", "9.9.9.9", "200.1.1.1", "44.0.0.9", "10.88.0.3", "10.1.1.1", "127.0.0.1", "169.254.169.254", "224.0.0.1", "0.0.0.0"}
)

func drawPolicy(t *rapid.T) api.NetworkPolicy {
	some := func(label string, from []string) []string {
		return rapid.SliceOfN(rapid.SampledFrom(from), 0, 3).Draw(t, label)
	}
	doc := api.NetworkPolicy{AllowOut: some("allow_out", slices.Concat(publicBlocks, peerBlocks)), DenyOut: some("deny_out", publicBlocks), AllowIn: some("allow_in", peerBlocks)}
	if rapid.Bool().Draw(t, "domains") {
		doc.AllowOutDomains, doc.DenyOutDomains = some("allow_out_domains", entries), some("deny_out_domains", entries)
	}
	return doc
}

func drawFlow(t *rapid.T) policy.Flow {
	return policy.Flow{
		Protocol: rapid.SampledFrom([]policy.Protocol{policy.TCP, policy.UDP}).Draw(t, "protocol"),
		Address:  netip.MustParseAddr(rapid.SampledFrom(addresses).Draw(t, "address")),
		Port:     rapid.SampledFrom([]uint16{22, 80, 443}).Draw(t, "port"),
	}
}

func covers(list []string, address netip.Addr) bool {
	return slices.ContainsFunc(list, func(block string) bool { return netip.MustParsePrefix(block).Contains(address) })
}

// matches compares labels, where the product compares text.
func matches(list []string, name string) bool {
	labels := strings.Split(name, ".")
	for i := 1; i < len(labels); i++ {
		if slices.Contains(list, "*."+strings.Join(labels[i:], ".")) {
			return true
		}
	}
	return slices.Contains(list, name)
}

func isPublic(address netip.Addr) bool {
	return address.IsGlobalUnicast() && !address.IsPrivate() && address != hostAt
}

func TestAnAddressIsAllowedExactlyWhenTheManualSaysSo(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		doc, db, flow := drawPolicy(t), drawPolicy(t), drawFlow(t)
		byName := len(doc.AllowOutDomains)+len(doc.DenyOutDomains) > 0 && flow.Protocol == policy.TCP && flow.Port != 22
		want := isPublic(flow.Address) && covers(doc.AllowOut, flow.Address) && !byName
		if flow.Address == dbAt {
			narrow := slices.DeleteFunc(slices.Clone(doc.AllowOut), func(block string) bool { return !slices.Contains(peerBlocks, block) })
			want = covers(narrow, dbAt) && covers(db.AllowIn, self) &&
				(!byName || matches(doc.AllowOutDomains, "db.internal") && !matches(doc.DenyOutDomains, "db.internal"))
		}
		want = want || flow.Protocol == policy.TCP && netip.AddrPortFrom(flow.Address, flow.Port) == policy.Metadata
		if got := decide(doc, db, flow); (got.Action == policy.Allow) != want {
			t.Fatalf("got %+v", got)
		}
	})
}

func TestTheProxyMayDialExactlyWhenTheManualSaysSo(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		doc, flow := drawPolicy(t), drawFlow(t)
		doc.AllowOutDomains = append(doc.AllowOutDomains, rapid.SampledFrom(entries).Draw(t, "entry"))
		flow.Protocol, flow.Port, flow.Name = policy.TCP, 443, rapid.SampledFrom(hostNames[:5]).Draw(t, "name")
		named := matches(doc.AllowOutDomains, flow.Name) && !matches(doc.DenyOutDomains, flow.Name)
		if got := decide(doc, doc, flow); (got.Action == policy.Allow) != (named && isPublic(flow.Address) && !covers(doc.DenyOut, flow.Address)) {
			t.Fatalf("got %+v", got)
		}
		if got := decide(doc, doc, policy.Flow{Protocol: policy.DNS, Name: flow.Name}); (got.Action == policy.Allow) != named {
			t.Fatalf("its lookup got %+v", got)
		}
	})
}

func TestEverySpellingOfANameGetsOneVerdict(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		doc, db := drawPolicy(t), drawPolicy(t)
		name := rapid.SampledFrom(hostNames).Draw(t, "name")
		flow := policy.Flow{Protocol: rapid.SampledFrom([]policy.Protocol{policy.TCP, policy.DNS}).Draw(t, "protocol"), Name: name, Port: 443}
		want := decide(doc, db, flow)
		for _, flow.Name = range []string{
			strings.ToUpper(name), name + ".", strings.ReplaceAll(name, ".", "。"), strings.ReplaceAll(name, "e", "ｅ"),
			strings.ReplaceAll(name, "bücher", "XN--bcher-kva"), strings.ReplaceAll(name, "ü", "u\u0308"),
		} {
			if got := decide(doc, db, flow); got != want {
				t.Fatalf("%q got %+v, and %q got %+v", flow.Name, got, name, want)
			}
		}
	})
}

func FuzzNamesAreSpelledAsEntriesAre(f *testing.F) {
	for _, seed := range []string{"Example.COM.", "bücher.org", "a..b", `a\.b`, "127.1", "xn--a.b", "K.com", "a.com.."} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, given string) {
		name, ok := policy.Name(given)
		if again, still := policy.Name(name); again != name || still != ok {
			t.Fatalf("%q became %q, then %q", given, name, again)
		}
		if given != strings.TrimSpace(given) {
			return
		}
		if entry, err := validate("deny_out_domains", given); err == nil && entry[0][0] != '*' && entry[0] != name {
			t.Fatalf("%q is %q as an entry, and %q as a name", given, entry[0], name)
		}
	})
}
