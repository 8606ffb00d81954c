package embedded

import (
	"slices"
	"strings"
	"testing"

	"github.com/rouse-vm/rouse/internal/textfile"
)

func TestABadCaddyfileIsRefusedWithItsCause(t *testing.T) {
	for text, want := range map[string]string{
		"": "has the rouse directive",
		":1 {\n respond `\"handler\":\"rouse\"`\n}":          "has the rouse directive",
		":1 {\n rouse now\n}":                                "Caddyfile:2",
		":1 {\n rouse {\n  colour red\n }\n}":                `no option "colour"`,
		":1 {\n rouse {\n  all_headers no\n }\n}":            "Caddyfile:3",
		"{\n rouse {\n  nod x\n }\n}":                        `no setting "nod"`,
		"{\n rouse {\n  node\n }\n}":                         "Caddyfile:3",
		"{\n on_demand_tls {\n  permission rouse now\n }\n}": "no settings",
		":1 {\n rouze\n}":                                    "rouze",
		strings.Repeat("#", textfile.MaxSize+1):              "larger than 1 MiB",
	} {
		if _, err := readCaddyfile(t, text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40q gave %v, want %q", text, err, want)
		}
	}
}

func TestTheRoutersOriginComesFromItsSite(t *testing.T) {
	for text, want := range map[string]string{
		":81 {\n rouse\n}":                                  "http://:81",
		"http://*.a.test {\n rouse\n}":                      "http://:80",
		"http://*.a.test:81 {\n rouse\n}":                   "http://:81",
		"# a\r:81 {\r rouse\r}":                             "http://:81",
		"*.a.test {\n rouse\n}":                             "https://:443",
		"*.a.test:8443 {\n tls internal\n rouse\n}":         "https://:8443",
		":1 {\n respond a\n}\n*.a.test:2 {\n rouse\n}":      "https://:2",
		"\ufeffhttp://*.A.test:81 {  \r\n\trouse \r\n}\r\n": "http://:81",
	} {
		config, err := readCaddyfile(t, text)
		check(t, err)
		if got := config.Origin().String(); got != want {
			t.Errorf("%q gave %s, want %s", text, got, want)
		}
	}
}

func TestTheManualsCaddyfileForHTTPSIsUnderstood(t *testing.T) {
	manual, err := textfile.Read("../../docs/https.md")
	check(t, err)
	_, section, _ := strings.Cut(manual, "## In a Caddyfile")
	config, err := readCaddyfile(t, strings.Split(section, "```")[1])
	check(t, err)
	for _, want := range []string{`"permission":{"module":"rouse"}`, `"key_file":"/etc/rouse/rouse.key","name":"rfc2136","server":"ns1.example.com"`, `"on_demand":true`} {
		if got := string(config.caddy.AppsRaw["tls"]); !strings.Contains(got, want) {
			t.Errorf("%s has no %s", got, want)
		}
	}
}

func TestEveryTCPAddressIsListed(t *testing.T) {
	config, err := readCaddyfile(t, ":1 {\n bind 127.0.0.1 unix//a.sock\n rouse\n}\n:2 {\n respond a\n}")
	check(t, err)
	got, err := config.Addresses()
	if slices.Sort(got); err != nil || !slices.Equal(got, []string{"127.0.0.1:1", ":2"}) {
		t.Errorf("got %v, %v", got, err)
	}
}

func TestCaddysOwnDefaultsAreOff(t *testing.T) {
	config, err := readCaddyfile(t, "{\n admin 127.0.0.1:1\n}\n*.a.test {\n rouse\n}")
	check(t, err)
	check(t, config.confine(Storage{Dir: "/data/caddy"}))
	if admin := config.caddy.Admin; !admin.Disabled || *admin.Config.Persist || len(config.Warnings) != 1 {
		t.Errorf("the admin API is %+v, with the warnings %q", admin, config.Warnings)
	}
	if !strings.Contains(string(config.caddy.StorageRaw), "/data/caddy") || !strings.Contains(string(config.caddy.AppsRaw["http"]), `"allow_0rtt":false`) {
		t.Errorf("got %s and %s", config.caddy.StorageRaw, config.caddy.AppsRaw["http"])
	}
}
