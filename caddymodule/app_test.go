package caddymodule

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
)

func TestTheModuleBringsNoServerIntoACaddyBuild(t *testing.T) {
	imported, err := exec.CommandContext(t.Context(), "go", "list", "-deps", ".").Output()
	if err != nil || !strings.Contains(string(imported), "rouse/ingress") {
		t.Fatalf("go list gave %.200s, %v", imported, err)
	}
	for _, unwanted := range []string{"rouse/controller", "rouse/ignite", "rouse/ttl", "rouse/egress", "caddymodule/", "gvisor"} {
		if strings.Contains(string(imported), unwanted) {
			t.Errorf("it imports %s", unwanted)
		}
	}
}

func TestTheNodesSettingsAreReadAsSavedOrRefusedWithTheirCause(t *testing.T) {
	file := func(text string) string {
		path := filepath.Join(t.TempDir(), "file")
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		return path
	}
	const node = "http://127.0.0.1:8080"
	token := file("\ufeff secret\r\n")
	if got, err := (&App{Node: "HTTP://127.0.0.1:8080/", TokenFile: token}).relayConfig(); err != nil || got.Token != "secret" || got.Node.String() != node {
		t.Errorf("got %+v, %v", got, err)
	}
	for app, want := range map[App]string{
		{}: "global option",
		{Node: "127.0.0.1:8080", TokenFile: token}:    "node: must be",
		{Node: node + "/v1", TokenFile: token}:        "node: must be",
		{Node: node, TokenFile: token + "-missing"}:   "no such file",
		{Node: node, TokenFile: file("")}:             "one word",
		{Node: node, TokenFile: file("a\nb")}:         "one word",
		{Node: node, TokenFile: token, CAFile: token}: "no certificate",
	} {
		if _, err := app.relayConfig(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v gave %v, want %q", app, err, want)
		}
	}
}

func FuzzDirective(f *testing.F) {
	f.Add("{\n all_headers\n}")
	f.Add("a {\n b c\n}")
	f.Fuzz(func(t *testing.T, text string) {
		tokens, err := caddyfile.Tokenize([]byte("rouse "+text), "Caddyfile")
		if err != nil {
			return
		}
		_ = new(App).UnmarshalCaddyfile(caddyfile.NewDispenser(tokens))
		var handler Handler
		if handler.UnmarshalCaddyfile(caddyfile.NewDispenser(tokens)) == nil && handler.AllHeaders &&
			!slices.ContainsFunc(tokens, func(token caddyfile.Token) bool { return token.Text == "all_headers" }) {
			t.Fatalf("%q turned all_headers on", text)
		}
	})
}
