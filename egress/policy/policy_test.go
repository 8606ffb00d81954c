package policy_test

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/egress/policy"
)

var subnet = netip.MustParsePrefix("10.88.0.0/16")

var lists = []string{"allow_out", "deny_out", "allow_in", "allow_out_domains", "deny_out_domains"}

func listOf(doc *api.NetworkPolicy, name string) *[]string {
	return []*[]string{&doc.AllowOut, &doc.DenyOut, &doc.AllowIn, &doc.AllowOutDomains, &doc.DenyOutDomains}[slices.Index(lists, name)]
}

func validate(list string, entries ...string) ([]string, error) {
	var doc api.NetworkPolicy
	*listOf(&doc, list) = entries
	doc, err := policy.Validate(doc, subnet)
	return *listOf(&doc, list), err
}

func TestAcceptedEntriesGetOneSpelling(t *testing.T) {
	for _, c := range []struct{ list, entry, want string }{
		{"allow_out", "8.8.8.0/24", "8.8.8.0/24"},
		{"allow_out", " 8.8.8.8\r", "8.8.8.8/32"},
		{"allow_out", "0.0.0.0/0", "0.0.0.0/0"},
		{"allow_out", "10.0.0.0/7", "10.0.0.0/7"},
		{"allow_out", "10.88.3.0/24", "10.88.3.0/24"},
		{"allow_out", "172.32.0.0/12", "172.32.0.0/12"},
		{"deny_out", "203.0.113.0/24", "203.0.113.0/24"},
		{"deny_out", "0.0.0.0/0", "0.0.0.0/0"},
		{"allow_in", "10.88.0.0/16", "10.88.0.0/16"},
		{"allow_out_domains", "API.Example.COM.", "api.example.com"},
		{"allow_out_domains", "*.Bücher.example", "*.xn--bcher-kva.example"},
		{"allow_out_domains", "XN--BCHER-KVA.example", "xn--bcher-kva.example"},
		{"allow_out_domains", "faß.example", "xn--fa-hia.example"},
		{"allow_out_domains", "ｅxample。com", "example.com"},
		{"allow_out_domains", "_srv.r3---sn.example.com", "_srv.r3---sn.example.com"},
		{"deny_out_domains", "*.zip", "*.zip"},
	} {
		if got, err := validate(c.list, c.entry); err != nil || !slices.Equal(got, []string{c.want}) {
			t.Errorf("%s %q: got %q, %v; want %q", c.list, c.entry, got, err, c.want)
		}
	}
}

func TestRefusalsNameTheFieldTheEntryAndTheReason(t *testing.T) {
	const refused, invalid = api.CodeEgressNotPermitted, api.CodeInvalid
	for _, c := range []struct {
		list, entry string
		code        api.Code
		reason      string
	}{
		{"allow_out", "10.0.0.0/8", refused, "private"},
		{"allow_out", "10.88.0.0/15", refused, "private"},
		{"allow_out", "172.31.255.255", refused, "private"},
		{"allow_out", "192.168.1.1/24", refused, "private"},
		{"allow_out", "100.100.0.0/16", refused, "carrier-grade"},
		{"allow_out", "169.254.1.0/24", refused, "link-local"},
		{"allow_out", "198.19.0.0/16", refused, "benchmarking"},
		{"allow_out", "0.0.0.0", refused, "this network"},
		{"allow_out", "255.255.255.255", refused, "reserved"},
		{"allow_out", "224.0.0.0/3", refused, "multicast"},
		{"allow_out", "::/0", refused, "IPv6"},
		{"allow_out", "::ffff:8.8.8.8", refused, "IPv6"},
		{"deny_out", "2001:db8::/32", refused, "IPv6"},
		{"deny_out", "127.0.0.1", refused, "loopback"},
		{"deny_out", "239.0.0.0/8", refused, "multicast"},
		{"deny_out", "10.88.0.0/24", refused, "private"},
		{"allow_in", "0.0.0.0/0", refused, "10.88.0.0/16"},
		{"allow_in", "10.89.0.1", refused, "subnet"},
		{"allow_in", "fe80::1%eth0", refused, "IPv6"},
		{"allow_out_domains", "*.com", refused, "top-level"},
		{"allow_out_domains", "*.COM.", refused, "top-level"},
		{"allow_out_domains", "localhost", refused, "top-level"},
		{"allow_out", "8.8.8.8/24", invalid, "8.8.8.0/24"},
		{"allow_out", "8.8.8.0/33", invalid, "CIDR"},
		{"allow_out", "010.0.0.1", invalid, "CIDR"},
		{"allow_out", "example.com", invalid, "CIDR"},
		{"allow_out_domains", "", invalid, "label"},
		{"allow_out_domains", "a..com", invalid, "label"},
		{"allow_out_domains", "-a.com", invalid, "dash"},
		{"allow_out_domains", strings.Repeat("a", 64) + ".com", invalid, "1 to 63"},
		{"allow_out_domains", strings.Repeat("abc.", 63) + "com", invalid, "1 to 253"},
		{"allow_out_domains", "https://example.com", invalid, "scheme"},
		{"allow_out_domains", "a b.com", invalid, "only letters"},
		{"allow_out_domains", `a\.b.com`, invalid, "only letters"},
		{"allow_out_domains", "8.8.8.8", invalid, "address"},
		{"allow_out_domains", "127.0x1", invalid, "number"},
		{"allow_out_domains", "\xff.com", invalid, "international"},
		{"deny_out_domains", "*", invalid, "wildcard"},
		{"deny_out_domains", "a.*.com", invalid, "wildcard"},
	} {
		_, err := validate(c.list, c.entry)
		problem, ok := errors.AsType[*api.Error](err)
		if !ok || problem.Code != c.code || problem.Field != "network_policy."+c.list+"[0]" ||
			!strings.Contains(problem.Detail, fmt.Sprintf("%q", c.entry)) || !strings.Contains(problem.Detail, c.reason) {
			t.Errorf("%s %q: got %v; want %s with %q", c.list, c.entry, err, c.code, c.reason)
		}
	}
}

func TestListsHaveLimits(t *testing.T) {
	for _, list := range lists {
		limit, format := 16, "8.8.8.%d"
		if list == "allow_in" {
			format = "10.88.0.%d"
		} else if strings.HasSuffix(list, "domains") {
			limit, format = 32, "host%d.example"
		}
		var entries []string
		for i := range limit + 1 {
			entries = append(entries, fmt.Sprintf(format, i))
		}
		if got, err := validate(list, entries[:limit]...); err != nil || len(got) != limit {
			t.Errorf("%s at its limit: %d entries, %v", list, len(got), err)
		}
		if _, err := validate(list, entries...); api.CodeOf(err) != api.CodeInvalid || !strings.Contains(err.Error(), fmt.Sprint("0 to ", limit)) {
			t.Errorf("%s past its limit: %v", list, err)
		}
	}
}

func TestEverySpellingOfANameBecomesOneEntry(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		name := rapid.StringMatching(`(\*\.)?([a-z0-9]{1,8}\.){0,2}[a-zäéñ]{1,8}\.[a-z]{2,5}`).Draw(t, "name")
		given := []string{strings.ToUpper(name), name + ".", " " + name + "\r\n", name}
		before := slices.Clone(given)
		got, err := validate("allow_out_domains", given...)
		if err != nil || len(got) != 1 {
			t.Fatalf("got %q, %v", got, err)
		}
		if diff := cmp.Diff(before, given); diff != "" {
			t.Fatalf("the caller's list changed: %s", diff)
		}
	})
}

// The standard library is the oracle for the ranges that it knows.
func TestNoAllowedBlockIsWhollyNonPublic(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		first := rapid.SampledFrom([]byte{8, 10, 11, 126, 127, 169, 172, 192, 223, 224, 239}).Draw(t, "first")
		second := rapid.SampledFrom([]byte{1, 15, 16, 31, 32, 87, 89, 168, 254}).Draw(t, "second")
		address := netip.AddrFrom4([4]byte{first, second, rapid.Byte().Draw(t, "third"), 0})
		block := netip.PrefixFrom(address, rapid.IntRange(16, 32).Draw(t, "bits")).Masked()
		public := address.IsGlobalUnicast() && !address.IsPrivate()
		for _, list := range []string{"allow_out", "deny_out"} {
			if _, err := validate(list, block.String()); (err == nil) != public {
				t.Fatalf("%s %s: public is %t, got %v", list, block, public, err)
			}
		}
	})
}

func FuzzNormalSpellingIsStable(f *testing.F) {
	for _, seed := range []string{"8.8.8.0/24", "10.88.0.1", "::1", "*.Bücher.example.", "xn--a.b", "a\u00ad.com", "＊.a.com"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, entry string) {
		for _, list := range lists {
			once, err := validate(list, entry)
			if err != nil {
				if code := api.CodeOf(err); code != api.CodeInvalid && code != api.CodeEgressNotPermitted {
					t.Fatalf("%s: %v", list, err)
				}
				continue
			}
			if twice, err := validate(list, once...); err != nil || !slices.Equal(once, twice) {
				t.Fatalf("%s: %q became %q, then %q, %v", list, entry, once, twice, err)
			}
		}
	})
}
