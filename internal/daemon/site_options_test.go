package daemon

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/rouse-vm/rouse/internal/testbed/acmetest"
)

// siteOf gets as far as roused does before it starts anything.
func siteOf(args string) (site, error) {
	o, err := parseFlags(append([]string{"--listen", "127.0.0.1:0", "--domain", "box.test"}, strings.Fields(args)...)...)
	if err != nil {
		return site{}, err
	}
	s, err := readSite(o)
	if err == nil {
		err = s.reserve(o)
	}
	return s, err
}

func TestHTTPSFlagsThatCannotWorkAreRefusedWithTheirCause(t *testing.T) {
	cert, key := acmetest.WriteCertificate(t, t.TempDir(), time.Hour, "*.box.test")
	old, oldKey := acmetest.WriteCertificate(t, t.TempDir(), -time.Hour, "*.box.test")
	supplied := " --tls-cert " + cert + " --tls-key " + key
	acme := "--tls acme --acme-directory https://127.0.0.1:1" + supplied
	for args, want := range map[string]string{
		"--tls on":                      "internal or acme",
		"--tls-cert a":                  "give both",
		"--tls internal --caddyfile a":  "set up in that file",
		"--redirect-listen 127.0.0.1:0": "needs --tls",
		"--acme-email a@b.test":         "need --tls acme",
		"--tls acme":                    "one wildcard",
		"--tls acme --acme-dns a":       "give both",
		"--api-host api.box.test":       "in the clear",
		"--api-host https://a.test":     "not a DNS name",
		"--trusted-proxies all":         "not an address",

		"--tls acme --acme-dns a --acme-dns-key b --domain localhost":       "no public CA",
		"--tls acme --acme-dns a:0 --acme-dns-key b --domain a.example.com": "HOST:PORT",

		"--tls-cert " + cert + " --tls-key " + oldKey: "not a certificate and its key",
		"--tls-cert " + old + " --tls-key " + oldKey:  "expired",
		"--domain other.test" + supplied:              "not for *.other.test",
		acme + " --acme-directory http://127.0.0.1:1": "https URL",
		acme + " --acme-email ops":                    "like ops@",
		acme + " --acme-ca-file " + key:               "no certificate",
	} {
		if _, err := siteOf(args); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gave %v, want %q", args, err, want)
		}
	}
}

func TestACertificateSavedOnWindowsIsTheSame(t *testing.T) {
	cert, key := acmetest.WriteCertificate(t, t.TempDir(), time.Hour, "*.Box.test")
	clean, err := os.ReadFile(cert)
	if err != nil {
		t.Fatal(err)
	}
	s, err := siteOf("--tls-key " + key + " --tls-cert " + saved(t, "\ufeff"+strings.ReplaceAll(string(clean), "\n", "\r\n")))
	if err != nil || s.flags.HTTPS.Wildcard.CertificatePEM != string(clean) || !strings.HasPrefix(s.portURL("a", 80), "https://80-a.box.test:") {
		t.Errorf("got %+v, %v", s, err)
	}
}
