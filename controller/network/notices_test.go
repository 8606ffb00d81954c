package network

import (
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/rouse-vm/rouse/api"
)

var subnet = netip.MustParsePrefix("10.88.0.0/16")

func TestNoticesSayWhereAPolicyDoesLessThanItSeemsTo(t *testing.T) {
	list := strings.Fields
	for _, c := range []struct {
		doc   api.NetworkPolicy
		facts Facts
		want  []string
	}{
		{api.NetworkPolicy{}, Facts{NoEgress: true}, nil},
		{api.NetworkPolicy{AllowOutDomains: list("a.test"), DenyOut: list("44.1.0.0/16"), AllowIn: list("10.88.0.2/32 10.88.4.0/24")}, Facts{}, nil},
		{api.NetworkPolicy{AllowOut: list("0.0.0.0/0")}, Facts{NoEgress: true}, []string{"carry no traffic"}},
		{api.NetworkPolicy{AllowOut: list("44.1.0.0/16"), AllowOutDomains: list("a.test")}, Facts{}, []string{"ports 80 and 443"}},
		{api.NetworkPolicy{AllowOut: list("0.0.0.0/0"), DenyOutDomains: list("a.test")}, Facts{}, []string{"ports 80 and 443", "no name is allowed"}},
		{api.NetworkPolicy{AllowOutDomains: list("a.test")}, Facts{DomainsOff: true}, []string{"gate is off"}},
		{api.NetworkPolicy{AllowOut: list("0.0.0.0/0"), DenyOut: list("44.1.0.0/16")}, Facts{}, []string{"allow_out has 0.0.0.0/0 and wins"}},
		{api.NetworkPolicy{AllowOut: list("10.88.0.3/32"), AllowIn: list("10.88.0.3/32")}, Facts{}, []string{"no sandbox has the address 10.88.0.3"}},
	} {
		c.facts.Subnet, c.facts.Taken = subnet, func(address netip.Addr) bool { return address.String() == "10.88.0.2" }
		if got := Notices(c.doc, c.facts); !slices.EqualFunc(got, c.want, strings.Contains) {
			t.Errorf("%+v gave %q, want %q", c.doc, got, c.want)
		}
	}
}

func TestPeerBlocksAreThoseInsideTheSubnetInAnySpelling(t *testing.T) {
	got := PeerBlocks(api.NetworkPolicy{AllowOut: []string{"0.0.0.0/0", " 10.88.0.7 ", "44.1.0.0/16"}, AllowIn: []string{"10.88.1.0/28"}}, subnet)
	if want := []netip.Prefix{netip.MustParsePrefix("10.88.0.7/32"), netip.MustParsePrefix("10.88.1.0/28")}; !slices.Equal(got, want) {
		t.Errorf("got %v", got)
	}
}
