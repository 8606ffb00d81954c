package rfc2136

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/libdns/libdns"
	"github.com/miekg/dns"

	"github.com/rouse-vm/rouse/internal/testbed/acmetest"
)

func TestARecordIsAddedAndRemovedOnlyWithTheRightKey(t *testing.T) {
	server := acmetest.NewDNS(t, "box.test")
	p := &Provider{Server: server.Address, KeyFile: server.KeyFile}
	if err := p.Load(); err != nil {
		t.Fatal(err)
	}
	records := []libdns.Record{libdns.TXT{Name: "_acme-challenge", Text: "one"}, libdns.TXT{Name: "_acme-challenge", Text: "two"}}
	_, addErr := p.AppendRecords(t.Context(), "box.test.", records)
	_, deleteErr := p.DeleteRecords(t.Context(), "box.test.", records[:1])
	if got := server.Records(); addErr != nil || deleteErr != nil || !slices.Equal(got, []string{"_acme-challenge.box.test. two"}) {
		t.Fatalf("got %q, %v, %v", got, addErr, deleteErr)
	}

	if err := os.WriteFile(p.KeyFile, []byte(`key rouse { algorithm hmac-sha256; secret "d3Jvbmc="; };`), 0o600); err != nil || p.Load() != nil {
		t.Fatal(err)
	}
	if _, err := p.DeleteRecords(t.Context(), "box.test.", records); err == nil || !strings.Contains(err.Error(), "NOTAUTH") || len(server.Records()) != 1 {
		t.Errorf("a wrong key gave %v", err)
	}
}

func TestKeysAreReadAsWrittenOrRefusedWithoutTheirSecret(t *testing.T) {
	for _, text := range []string{
		"key \"rouse\" {\n\talgorithm hmac-sha256;\n\tsecret \"ab//cd==\";\n};\n",
		"# \"a\nKEY Rouse. { /* b */ secret \"ab//cd==\" ; // c\n Algorithm \"HMAC-SHA256\"; }",
	} {
		if got, err := parseKey(text); got != (key{"rouse.", dns.HmacSHA256, "ab//cd=="}) {
			t.Errorf("%q gave %+v, %v", text, got, err)
		}
	}
	for text, want := range map[string]string{
		"c2VjcmV0": "one key",
		`key a { algorithm hmac-md5; secret "c2VjcmV0"; };`:     "algorithm",
		`key a { algorithm hmac-sha256; secret "c2VjcmV0!"; };`: "base64",
		`key a { algorithm hmac-sha256; };`:                     "missing",
		`key a {}; key b {};`:                                   "one key",
	} {
		if _, err := parseKey(text); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "c2Vj") {
			t.Errorf("%q gave %v", text, err)
		}
	}
}

func FuzzKey(f *testing.F) {
	f.Add(`key "a" { algorithm hmac-sha256; secret "c2VjcmV0"; };`)
	f.Fuzz(func(t *testing.T, text string) {
		if k, err := parseKey(text); err == nil && (k.secret == "" || !slices.Contains(algorithms, k.algorithm)) {
			t.Fatalf("%q gave %+v", text, k)
		}
	})
}
