package specfile_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"golang.org/x/text/encoding/unicode"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/internal/specfile"
)

const sample = `name: web
image: nginx
command: [nginx, -g, "daemon off;"]
cpus: 2
memory: 256MiB
ports:
  - 80:public
  - port: 9090
    h2c: yes
idle_ttl: 5m
ttl: none
env:
  VERSION: 1.10
  MODE: 0755
  COUNTRY: no
  CITY: Zürich
secrets: API_KEY
network_policy:
  allow_out: [8.8.8.0/24]
hooks:
  on_wake: |
    date
    nginx -s reload
  before_park: {command: [sync], timeout: 5s}
snapshot_schedule: {every: 1h, keep: 24}
ceilings:
  max_memory: 1GiB
`

var sampleTemplate = api.Template{
	Name: "web",
	Settings: api.Settings{
		Image: "nginx", Command: []string{"nginx", "-g", "daemon off;"}, CPUs: 2, Memory: 256 * api.MiB,
		Ports:   []api.Port{{Port: 80, Public: true}, {Port: 9090, H2C: true}},
		IdleTTL: new(api.Duration(5 * time.Minute)), TTL: new(api.Duration(0)),
		Env:           api.Env{"VERSION": "1.10", "MODE": "0755", "COUNTRY": "no", "CITY": "Zürich"},
		Secrets:       []string{"API_KEY"},
		NetworkPolicy: &api.NetworkPolicy{AllowOut: []string{"8.8.8.0/24"}},
		Hooks: api.Hooks{
			OnWake:     &api.Hook{Command: []string{"/bin/sh", "-c", "date\nnginx -s reload\n"}},
			BeforePark: &api.Hook{Command: []string{"sync"}, Timeout: api.Duration(5 * time.Second)},
		},
		SnapshotSchedule: &api.Schedule{Every: api.Duration(time.Hour), Keep: 24},
	},
	Ceilings: api.Ceilings{MaxMemory: api.GiB},
}

func read(text string) (api.Template, *specfile.File, error) {
	return specfile.Read[api.Template]("t.yaml", strings.NewReader(text))
}

func expectTemplate(t *testing.T, text string, want api.Template) {
	t.Helper()
	got, _, err := read(text)
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); err != nil || diff != "" {
		t.Fatalf("%q: %v\n%s", text, err, diff)
	}
}

func TestAFileReadsTheSameHoweverItWasSaved(t *testing.T) {
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(sample)
	asJSON, _ := json.MarshalIndent(sampleTemplate, "", "\t")
	for name, text := range map[string]string{
		"clean":          sample,
		"CRLF":           strings.ReplaceAll(sample, "\n", "\r\n"),
		"CR":             strings.ReplaceAll(sample, "\n", "\r"),
		"BOM":            "\uFEFF" + sample,
		"UTF-16":         utf16,
		"no last line":   strings.TrimSpace(sample),
		"document marks": "# a comment\n---\n" + sample + "---\n",
		"other keys":     strings.NewReplacer("idle_ttl", "Idle-TTL", "on_wake", "onWake", "image:", "IMAGE :").Replace(sample),
		"stray spaces":   strings.NewReplacer("image: nginx", `image: " nginx "`, "256MiB", "256 mb  ", "cpus: 2", `cpus: "2.0"`).Replace(sample),
		"JSON":           string(asJSON),
		"JSON with BOM":  "\uFEFF" + strings.ReplaceAll(string(asJSON), "\n", "\r\n"),
	} {
		t.Run(name, func(t *testing.T) { expectTemplate(t, text, sampleTemplate) })
	}
}

func TestOtherWaysToWriteAValue(t *testing.T) {
	hook := func(script string, timeout time.Duration) *api.Hook {
		return &api.Hook{Command: api.ShellCommand(script), Timeout: api.Duration(timeout)}
	}
	for text, want := range map[string]api.Settings{
		"{}":                           {},
		"image:\nports: ~":             {},
		"env: [A=1, B==]":              {Env: api.Env{"A": "1", "B": "="}},
		"ports: 80":                    {Ports: []api.Port{{Port: 80}}},
		"network: None":                {Network: api.NetworkNone},
		"command: [sleep, 010]":        {Command: []string{"sleep", "010"}},
		`{"env":{"E":"\ud83d\ude00"}}`: {Env: api.Env{"E": "😀"}},
		"hooks:\n  on_boot: &h {command: a, timeout: 1s}\n  on_wake: {<<: *h, command: b}": {
			Hooks: api.Hooks{OnBoot: hook("a", time.Second), OnWake: hook("b", time.Second)},
		},
	} {
		expectTemplate(t, text, api.Template{Settings: want})
	}
}

func TestAMistakeGivesItsFieldAndLine(t *testing.T) {
	for _, c := range []struct {
		text  string
		line  int
		field string
		want  string
	}{
		{"name: a\nmemroy: 1g", 2, "memroy", "the keys here are name, image"},
		{"hooks:\n  on_boot:\n    cmd: x", 3, "hooks.on_boot.cmd", "unknown key"},
		{"{\n\"name\": \"a\",\n\"cpus\": 1.5\n}", 3, "cpus", "whole number"},
		{"\r\n\r\nmemory: lots", 3, "memory", "like 512MiB"},
		{"memory: 0", 1, "memory", "is zero"},
		{"idle_ttl: 300", 1, "idle_ttl", "like 90s"},
		{"ports:\n- 80\n- 70000", 3, "ports[1]", "1 to 65535"},
		{"ports:\n- {port: 80, public: maybe}", 2, "ports[0].public", "true or false"},
		{"ports:\n- 80\n-", 3, "ports[1]", "is empty"},
		{"idle_ttl: 1m\nidleTTL: 2m", 2, "idleTTL", "already given on line 1"},
		{"{\"cpus\": 1,\n\"cpus\": 2}", 2, "cpus", "already given on line 1"},
		{"env:\n- A=1\n- A=2", 3, "env.A", "already given on line 2"},
		{"env:\n  A:", 2, "env.A", "has no value"},
		{"env:\n  A: !env HOME", 2, "env.A", "tag"},
		{"env: [A]", 1, "env[0]", "KEY=VALUE"},
		{"image: [a]", 1, "image", "found a list"},
		{"command: ' '", 1, "command", "is empty"},
		{"network: bridge", 1, "network", "policy or none"},
		{"", 1, "", "the file is empty"},
		{"# nothing\n", 1, "", "the file is empty"},
		{"null", 1, "", "found nothing"},
		{"- a", 1, "", "found a list"},
		{"name: a\n---\nname: b", 3, "", "second document"},
		{"name:\u00a0a\nimage:\u00a0b\ncpus: 1", 3, "", "no-break space"},
		{"```yaml\nname: a\n```", 1, "", "remove the lines with ```"},
		{"// mine\n{\n\"name\": \"a\"}", 3, "", "not //"},
		{"env:\n\tA: b", 2, "", "spaces, not tabs"},
		{"network_policy:\n  allow_out_domains:\n  - *.example.com", 3, "", "in quotes"},
		{"name: a\nimage: caf\xe9", 2, "", "UTF-8"},
		{"name: a\nimage: \x1b[0m", 2, "", "not valid"},
	} {
		_, _, err := read(c.text)
		problem, ok := errors.AsType[*api.Error](err)
		if !ok || problem.Field != c.field || !strings.HasPrefix(problem.Detail, fmt.Sprintf("t.yaml, line %d: %s", c.line, c.field)) || !strings.Contains(problem.Detail, c.want) {
			t.Errorf("%q: got %v; want line %d, field %q and %q", c.text, err, c.line, c.field, c.want)
		}
	}
}

func TestFilesPastALimitAreRefused(t *testing.T) {
	var doubling strings.Builder
	doubling.WriteString("<<: [&m0 {}")
	for i := range 30 {
		fmt.Fprintf(&doubling, ", &m%d {<<: [*m%d, *m%d]}", i+1, i, i)
	}
	for text, want := range map[string]string{
		strings.Repeat("#", 1<<20+1):                                         "over 1MiB",
		strings.Repeat("[", 40) + strings.Repeat("]", 40):                    "32",
		"env: " + strings.Repeat("[", 5000):                                  "depth",
		"&self {<<: *self}":                                                  "nested",
		doubling.String() + "]":                                              "aliases expand",
		"command: [&a " + strings.Repeat("x", 300<<10) + ", *a, *a, *a, *a]": "aliases expand",
	} {
		if _, _, err := read(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40q: got %.200v; want %q", text, err, want)
		}
	}
}

func TestTheServersRefusalIsPointedAtItsLine(t *testing.T) {
	_, template, _ := read(sample)
	_, network, _ := specfile.Read[api.Network]("n.yaml", strings.NewReader("allow_out:\n- 8.8.8.8\n- 10.0.0.0/8"))
	for _, c := range []struct {
		file        *specfile.File
		field, want string
	}{
		{template, "memory", "t.yaml, line 5: "},
		{template, "ports[0].port", "t.yaml, line 7: "},
		{template, "env.CITY", "t.yaml, line 16: "},
		{template, "ceilings.max_cpus", "t.yaml, line 26: "},
		{template, "labels", ""},
		{network, "network_policy.allow_out[1]", "n.yaml, line 3: "},
		{network, "allow_out", ""},
		{nil, "memory", ""},
	} {
		got := c.file.Locate(api.Invalid(c.field, "is wrong"))
		if want := "invalidArgument: " + c.want + c.field + ": is wrong"; got.Error() != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
	if template.Locate(nil) != nil || !errors.Is(template.Locate(io.EOF), io.EOF) {
		t.Error("another error was changed")
	}
}

func TestAnyTextInAPrintedTemplateIsReadBack(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 3))
	pieces := []string{"", " ", "\n", "\r\n", "\t", "null", "no", "1.10", "<<", "#", ": ", `"`, `\`, "*a", "é", "😀", "\u2028", "\x1b", "\u0085"}
	text := func() string { return pieces[random.IntN(len(pieces))] + pieces[random.IntN(len(pieces))] }
	for range 500 {
		want := sampleTemplate
		want.Command, want.Env, want.Labels = []string{text(), text()}, api.Env{"a": text(), "A": text()}, api.Labels{"k": text()}
		data, _ := json.Marshal(want)
		expectTemplate(t, string(data), want)
	}
}

func FuzzReadGivesALineOrATemplateThatReadsBack(f *testing.F) {
	for _, seed := range []string{sample, `{"ports":[{"port":80}],"env":{"A":1}}`, "hooks: {on_boot: &a x, <<: {on_wake: *a}}", "env: [A=1]"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		template, _, err := read(text)
		if err != nil {
			if api.CodeOf(err) != api.CodeTooLarge && !strings.HasPrefix(err.Error(), "invalidArgument: t.yaml, line ") {
				t.Fatalf("%q: %v", text, err)
			}
			return
		}
		printed, _ := json.Marshal(template)
		// What the server would refuse, such as a port left out, need not read back.
		if again, _, err := read(string(printed)); err == nil && !cmp.Equal(template, again, cmpopts.EquateEmpty()) {
			t.Fatalf("%q: %s", text, cmp.Diff(template, again))
		}
	})
}
