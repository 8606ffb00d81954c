package ingress

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

// seenBehindGateway returns the caller's address and whether it used HTTPS, or the refusal.
func seenBehindGateway(peer string, header http.Header) string {
	gateway := &Gateway{
		Router: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			address, _ := parseHop(r.RemoteAddr)
			fmt.Fprint(w, address, r.TLS != nil)
		}),
		Proxies:    Proxies{netip.MustParsePrefix("10.0.0.0/8"), netip.MustParsePrefix("fd00::/8")},
		RelayToken: "relay",
	}
	w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil)
	r.RemoteAddr, r.Header = peer, header
	gateway.ServeHTTP(w, r)
	return w.Body.String()
}

func TestOnlyATrustedPeerNamesTheCaller(t *testing.T) {
	for _, c := range []struct{ peer, hops, scheme, relay, want string }{
		{"192.0.2.1:1", "198.51.100.1", "https", "", "192.0.2.1 false"},
		{"10.0.0.1:1", "", "", "", "10.0.0.1 false"},
		{"10.0.0.1:1", "198.51.100.1", " HTTPS", "", "198.51.100.1 true"},
		{"[::ffff:10.0.0.1]:1", "203.0.113.9, 198.51.100.1:77 ,10.0.0.2", "https, http", "", "198.51.100.1 false"},
		{"[fd00::1%eth0]:1", "203.0.113.9\n[2001:db8::1]:77", "gopher", "", "2001:db8::1 false"},
		{"10.0.0.1:1", "203.0.113.9, unknown, 10.0.0.2", "", "", "10.0.0.2 false"},
		{"192.0.2.1:1", "198.51.100.1", "https", "relay", "198.51.100.1 true"},
		{"10.0.0.1:1", "198.51.100.1", "https", "guess", "wrong relay token"},
	} {
		header := http.Header{"X-Forwarded-For": strings.Split(c.hops, "\n"), "X-Forwarded-Proto": {c.scheme}}
		if c.relay != "" {
			header.Set(RelayHeader, c.relay)
		}
		if got := seenBehindGateway(c.peer, header); !strings.Contains(got, c.want) {
			t.Errorf("%+v gave %s", c, got)
		}
	}
}

func TestNothingThatACallerWritesChangesWhoItIs(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		forged := rapid.SliceOf(rapid.OneOf(rapid.String(), rapid.StringMatching(`(10|8)\.0\.0\.[1-9],?`))).Draw(t, "forged")
		hops := strings.Join(append(forged, "198.51.100.1"), ",") + strings.Repeat(", 10.0.0.2", rapid.IntRange(0, 3).Draw(t, "proxies"))
		if got := seenBehindGateway("10.0.0.1:1", http.Header{"X-Forwarded-For": {hops}}); got != "198.51.100.1 false" {
			t.Fatalf("%q gave %s", hops, got)
		}
	})
}

func TestProxiesAreAddressesOrWholeBlocks(t *testing.T) {
	if got, err := ParseProxies([]string{" 127.0.0.1", "10.0.0.0/8", "::1", "::ffff:1.2.3.4"}); fmt.Sprint(got) != "[127.0.0.1/32 10.0.0.0/8 ::1/128 1.2.3.4/32]" {
		t.Errorf("got %v, %v", got, err)
	}
	for text, want := range map[string]string{"": "not an address", "localhost": "not an address", "10.0.0.0/33": "not an address", "10.1.2.3/8": "10.1.2.3 or 10.0.0.0/8"} {
		if _, err := ParseProxies([]string{text}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %v", text, err)
		}
	}
}

func FuzzForwardedFor(f *testing.F) {
	f.Add("198.51.100.1, [fd00::1%a]:1", "10.0.0.0/8")
	f.Fuzz(func(t *testing.T, hops, proxy string) {
		proxies, _ := ParseProxies([]string{proxy})
		caller := proxies.caller(&http.Request{Header: http.Header{"X-Forwarded-For": {hops}}})
		if caller.IsValid() && strings.Trim(caller.String(), "0123456789abcdef.:") != "" {
			t.Fatalf("%q gave %q", hops, caller)
		}
	})
}
