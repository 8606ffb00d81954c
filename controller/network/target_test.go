package network

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/egress/policy"
)

func TestATargetIsReadHoweverItIsWritten(t *testing.T) {
	name := func(protocol policy.Protocol, name string, port uint16) policy.Flow {
		return policy.Flow{Protocol: protocol, Name: name, Port: port}
	}
	for text, want := range map[string]policy.Flow{
		"Example.COM.:443":                  name(policy.TCP, "example.com", 443),
		"example.com:22/tcp":                name(policy.TCP, "example.com", 22),
		"example.com":                       name(policy.DNS, "example.com", 0),
		"bücher.example:80":                 name(policy.TCP, "xn--bcher-kva.example", 80),
		"HTTPS://user@example.com/a?b=c:1":  name(policy.TCP, "example.com", 443),
		"postgres://db.internal:5432/sales": name(policy.TCP, "db.internal", 5432),
		"44.1.2.3:123/UDP":                  {Protocol: policy.UDP, Address: netip.MustParseAddr("44.1.2.3"), Port: 123},
		"[2001:db8::1]:443":                 {Protocol: policy.TCP, Address: netip.MustParseAddr("2001:db8::1"), Port: 443},
	} {
		if got, err := ParseTarget(" " + text + "\r\n"); err != nil || got != want {
			t.Errorf("%q gave %+v, %v", text, got, err)
		}
	}
	for text, want := range map[string]string{
		"": "no DNS name", "44.1.2.3": "no port", "a.test:0": "no port", "a.test:65536": "no port", "a.test:": "not a host and a port",
		"a.test:53/sctp": "no port", "postgres://db.internal": "no port", "*.a.test:443": "no DNS name", "0x7f.1:80": "no DNS name",
		"http://a b/": "not a URL", strings.Repeat("a", 3000): "too long",
	} {
		if got, err := ParseTarget(text); api.CodeOf(err) != api.CodeInvalid || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40q gave %+v, %v, want %q", text, got, err, want)
		}
	}
}

func FuzzATargetMeansWhatItsVerdictShows(f *testing.F) {
	for _, seed := range []string{"a.test", "A.test.:443", "44.1.2.3:53/udp", "https://a.test/x", "[::1]:80"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		flow, err := ParseTarget(text)
		if err != nil {
			return
		}
		view := View(flow, policy.Verdict{})
		shown := fmt.Sprintf("[%s%s]:%d/%s", view.Name, view.Address, view.Port, view.Protocol)
		if flow.Protocol == policy.DNS {
			shown = view.Name
		}
		if again, err := ParseTarget(shown); err != nil || again != flow {
			t.Errorf("%q is %+v, and %q is %+v, %v", text, flow, shown, again, err)
		}
	})
}
