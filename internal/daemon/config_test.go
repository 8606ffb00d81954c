package daemon

import (
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/pflag"

	"github.com/rouse-vm/rouse/api"
)

func parseFlags(args ...string) (o Options, err error) {
	flags := pflag.NewFlagSet("roused", pflag.ContinueOnError)
	flags.SetOutput(io.Discard)
	o.Register(flags)
	if err = flags.Parse(args); err == nil {
		err = ReadConfig(flags)
	}
	return o, err
}

func saved(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "roused.yaml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestAConfigFileSetsWhatTheFlagsLeaveOut(t *testing.T) {
	t.Setenv("HOME", "/home/a")
	const clean = "data: ~/state\ncaddyfile: sites\ndomain: file.test\nwarm-cache: 0\ncapacity-cpus: 3\ntrusted-proxies: [10.0.0.0/8, '::1']\n"
	for _, text := range []string{
		clean,
		"\ufeff" + strings.ReplaceAll(clean, "\n", "  \r\n"),
		`{"Data": "~/state", "caddyfile": "sites", "domain": "file.test", "warm_cache": 0, "capacityCpus": "3", "TRUSTED_PROXIES": "10.0.0.0/8,::1"}`,
	} {
		path := saved(t, text)
		o, err := parseFlags("--config", path, "--domain", "flag.test")
		if err != nil || o.Data != "/home/a/state" || o.Caddyfile != filepath.Join(filepath.Dir(path), "sites") || o.Domain != "flag.test" ||
			o.WarmCache != api.Size(0) || o.Capacity.CPUs != 3 || !slices.Equal(o.TrustedProxies, []string{"10.0.0.0/8", "::1"}) {
			t.Errorf("%q gave %+v, %v", text, o, err)
		}
	}
	o, err := parseFlags("--config", saved(t, clean), "--listen", ":1", "--trusted-proxies", "::2")
	if err != nil || o.Caddyfile != "" || !slices.Equal(o.TrustedProxies, []string{"::2"}) {
		t.Errorf("the flags did not win: %+v, %v", o, err)
	}
}

func TestABadConfigFileIsRefusedAtItsLine(t *testing.T) {
	for text, want := range map[string]string{
		"data: a\nlisen: b":          "line 2: lisen: unknown key",
		"config: other":              "unknown key",
		"data: a\nDATA: b":           "line 2",
		"domain: [a, b]":             "single value",
		"domain:":                    "no value",
		"domain: {a: b}":             "expected text",
		"capacity-cpus: many":        `"many" is not a whole number`,
		"\nwarm-cache: lots":         "line 2: warm-cache",
		"listen: ':1'\ncaddyfile: a": "only one",
		"- a":                        "keys with values",
	} {
		if _, err := parseFlags("--config", saved(t, text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %v, want %q", text, err, want)
		}
	}
}

func FuzzConfig(f *testing.F) {
	f.Add("domain: &a b\ntrusted-proxies: [*a]\n<<: {data: '~'}")
	f.Fuzz(func(t *testing.T, text string) {
		if o, err := parseFlags("--config", saved(t, text), "--api", "given"); o.API != "given" {
			t.Fatalf("%q overrode a flag: %+v, %v", text, o, err)
		}
	})
}
