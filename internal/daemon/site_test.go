package daemon

import (
	"net/url"
	"strings"
	"testing"
)

func TestPortURLsFollowTheFlags(t *testing.T) {
	for _, c := range []struct{ domain, public, want string }{
		{"", "", "http://80-a.localhost:"},
		{"Box.Test.", "", "http://80-a.box.test:"},
		{"", " HTTPS://Box.test/ ", "https://80-a.box.test/"},
		{"box.test", "https://api.test:8443", "https://80-a.box.test:8443/"},
	} {
		s, err := readSite(Options{Domain: c.domain, PublicURL: c.public})
		if err == nil {
			err = s.reserve(Options{Listen: "127.0.0.1:0"})
		}
		if err != nil {
			t.Fatal(err)
		}
		if got := s.portURL("a", 80) + "/"; !strings.HasPrefix(got, c.want) || strings.HasSuffix(got, ":0/") {
			t.Errorf("%+v gave %s", c, got)
		}
	}
}

func TestPublicURLsThatAreRefused(t *testing.T) {
	for _, text := range []string{"box.test", "ftp://box.test", "http://", "http://box.test/path", "http://u:p@box.test", "http://box.test?a", "http://box.test:0", "http://box.test:70000", "http://127.0.0.1"} {
		if u, _, err := parsePublicURL(text); err == nil {
			t.Errorf("%q gave %v", text, u)
		}
	}
}

func FuzzPublicURL(f *testing.F) {
	f.Add("https://Box.test:8443/")
	f.Fuzz(func(t *testing.T, text string) {
		public, domain, err := parsePublicURL(text)
		if err != nil {
			return
		}
		link := site{domain: domain, public: public}.portURL("a", 80)
		if u, err := url.Parse(link); err != nil || u.Hostname() != "80-a."+string(domain) || u.Path != "" {
			t.Fatalf("%q gave %q, %v", text, link, err)
		}
	})
}
