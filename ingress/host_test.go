package ingress

import (
	"fmt"
	"net/url"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestHostsThatNameNoPort(t *testing.T) {
	for _, host := range []string{
		"", ".", "example.com", "box.example.com", "-box.example.com", "80-.example.com", "0-box.example.com",
		"080-box.example.com", "+80-box.example.com", "65536-box.example.com", "80-box", "80-box.example.com..",
		"a.80-box.example.com", "80-box.a.example.com", "80-box.example.com.evil.test", "80-box.notexample.com",
		"[::1]:80", "80-" + strings.Repeat("a", 200) + ".example.com",
	} {
		if ref, port, ok := Domain("example.com").split(host); ok {
			t.Errorf("%q gave port %d of %q", host, port, ref)
		}
	}
}

func TestAPortsURLLeadsBackToIt(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		domain, err := ParseDomain(rapid.StringMatching(` ?([a-zA-Z0-9]{1,9}\.){0,3}[a-zA-Z]{1,9}\.? ?`).Draw(t, "domain"))
		if err != nil {
			t.Fatal(err)
		}
		ref := rapid.StringMatching(`[a-z0-9][a-z0-9-]{0,40}`).Draw(t, "ref")
		port := rapid.Uint16Min(1).Draw(t, "port")
		front := &url.URL{Scheme: "https", Host: rapid.SampledFrom([]string{"h", "h:443", "h:8443"}).Draw(t, "front")}
		link, err := url.Parse(domain.PortURL(front, ref, port))
		if err != nil || (link.Port() != "") != (front.Port() == "8443") {
			t.Fatalf("%v, %v", link, err)
		}
		for _, host := range []string{link.Host, strings.ToUpper(link.Host), link.Hostname() + ".", link.Hostname() + ".:1"} {
			if gotRef, gotPort, ok := domain.split(host); !ok || gotRef != ref || gotPort != port {
				t.Fatalf("%q gave %q, %d, %v", host, gotRef, gotPort, ok)
			}
		}
	})
}

func TestDomainsThatAreRefused(t *testing.T) {
	for _, text := range []string{"", ".", "*.example.com", ".example.com", "a..b", "a_b.test", "-a.test", "a.test:80", "http://a.test", "127.0.0.1", strings.Repeat("a.", 100) + "a"} {
		if domain, err := ParseDomain(text); err == nil {
			t.Errorf("%q gave %q", text, domain)
		}
	}
}

func FuzzHost(f *testing.F) {
	f.Add("example.com", "8080-my-box.Example.com.:443")
	f.Add(" Localhost. ", "-.localhost")
	f.Fuzz(func(t *testing.T, text, host string) {
		domain, err := ParseDomain(text)
		if err != nil {
			return
		}
		if again, err := ParseDomain(string(domain)); err != nil || again != domain {
			t.Fatalf("%q became %q, %v", domain, again, err)
		}
		ref, port, ok := domain.split(host)
		if ok && !strings.HasPrefix(strings.ToLower(host), fmt.Sprintf("%d-%s.%s", port, ref, domain)) {
			t.Fatalf("%q gave port %d of %q", host, port, ref)
		}
	})
}
