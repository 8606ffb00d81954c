package spec_test

import (
	"encoding/json"
	"errors"
	"net/netip"
	"path"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/controller/spec"
)

var node = spec.Node{Cores: 4, Subnet: netip.MustParsePrefix("10.88.0.0/16")}

func parse[T any](t *testing.T, text string) (value T) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		t.Fatal(err)
	}
	return value
}

func resolve(t *testing.T, template, own string) spec.Spec {
	t.Helper()
	s, err := node.Resolve(parse[api.Template](t, template), parse[api.Settings](t, own))
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func wantField(t *testing.T, input string, err error, field string) {
	t.Helper()
	if problem, ok := errors.AsType[*api.Error](err); !ok || problem.Field != field {
		t.Errorf("%.100s gave %v, want an error about %s", input, err, field)
	}
}

func TestOwnSettingsLieOverTheTemplatesAndThoseOverTheDefaults(t *testing.T) {
	if s := resolve(t, `{}`, `{}`); s.Image != "base" || s.Size() != (api.Resources{CPUs: 1, Memory: 512 * api.MiB}) || s.TTL+s.IdleTTL != 0 {
		t.Errorf("the defaults are %+v", s)
	}
	got := resolve(t, `{"cpus": 2, "memory": "1GiB", "command": ["a"], "ttl": "1h", "idle_ttl": "1m", "env": {"A": "1", "B": "1"}, "secrets": ["Z"],
		"ports": [{"port": 90}, {"port": 80, "public": true}], "hooks": {"on_boot": {"command": ["x"]}}}`,
		`{"memory": "64MiB", "ttl": "none", "env": {"B": "2"}, "secrets": ["Y", "Z"], "ports": [{"port": 80}], "hooks": {"on_wake": {"command": ["y"]}}}`)
	want := resolve(t, `{}`, `{"cpus": 2, "memory": "64MiB", "command": ["a"], "idle_ttl": "1m", "env": {"A": "1", "B": "2"}, "secrets": ["Y", "Z"],
		"ports": [{"port": 80}, {"port": 90}], "hooks": {"on_boot": {"command": ["x"]}, "on_wake": {"command": ["y"]}}}`)
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
	image := api.ImageConfig{Entrypoint: []string{"entry"}, Cmd: []string{"arg"}, Env: []string{"A=0"}}
	if main := got.Main(image); !slices.Equal(main.Args, []string{"a"}) || !slices.Equal(main.Env, []string{"A=0", "A=1", "B=2"}) {
		t.Errorf("it runs %+v", main)
	}
	if main := new(spec.Spec).Main(image); !slices.Equal(main.Args, []string{"entry", "arg"}) {
		t.Errorf("with no command it runs %+v", main)
	}
}

var badSettings = map[string]string{
	`{"cpus": 5}`: "cpus", `{"cpus": -1}`: "cpus", `{"memory": "48MiB"}`: "memory", `{"memory": "72MiB"}`: "memory",
	`{"image": "../x"}`: "image", `{"command": [""]}`: "command[0]", `{"command": ["a", "\u0000"]}`: "command[1]",
	`{"env": {"A=B": ""}}`: "env", `{"env": {"A": "\u0000"}}`: "env.A", `{"labels": {"a b": ""}}`: "labels", `{"labels": {"a": "\n"}}`: "labels.a",
	`{"ports": [{"port": 9}, {"port": 0}]}`: "ports[1].port", `{"ports": [{"port": 9}, {"port": 1}, {"port": 9}]}`: "ports[2].port",
	`{"ttl": "500ms"}`: "ttl", `{"idle_ttl": "3651d"}`: "idle_ttl", `{"secrets": ["OK", "1x"]}`: "secrets[1]", `{"network": "host"}`: "network",
	`{"hooks": {"on_fork": {}}}`: "hooks.on_fork.command", `{"hooks": {"on_boot": {"command": ["a"], "timeout": "11m"}}}`: "hooks.on_boot.timeout",
	`{"snapshot_schedule": {"keep": 1}}`: "snapshot_schedule.every", `{"snapshot_schedule": {"every": "1h", "keep": 51}}`: "snapshot_schedule.keep",
}

func TestAWrongSettingIsRefusedByItsField(t *testing.T) {
	for text, field := range badSettings {
		_, err := node.Resolve(api.Template{}, parse[api.Settings](t, text))
		wantField(t, text, err, field)
	}
	_, err := node.Resolve(api.Template{}, api.Settings{Command: []string{strings.Repeat("x", 121<<10)}})
	wantField(t, "a long command", err, "command")
}

func TestCeilingsCapOnlyWhatIsSetOrChanged(t *testing.T) {
	policy := parse[api.Policy](t, `{"max_memory": "1GiB", "max_ttl": "1h"}`)
	const template = `{"name": "t", "ceilings": {"max_cpus": 2, "max_idle_ttl": "1m"}}`
	for own, field := range map[string]string{`{"cpus": 3}`: "cpus", `{"memory": "2GiB"}`: "memory", `{"ttl": "61m"}`: "ttl", `{"idle_ttl": "61s"}`: "idle_ttl"} {
		s := resolve(t, template, own)
		wantField(t, own, s.Within(policy), field)
		if _, err := s.Updated(api.UpdateRequest{Labels: api.Labels{"a": "b"}}, policy); err != nil {
			t.Errorf("%s cannot be given a label: %v", own, err)
		}
	}
	s := resolve(t, template, `{"cpus": 2, "memory": "1GiB"}`)
	if err := s.Within(policy); err != nil {
		t.Error(err)
	}
	if _, err := s.Updated(parse[api.UpdateRequest](t, `{"idle_ttl": "2m"}`), policy); api.CodeOf(err) != api.CodePolicyViolation {
		t.Errorf("got %v", err)
	}
}

func TestForksAndUpgradesAreCheckedByField(t *testing.T) {
	for text, field := range map[string]string{
		`{"count": 65}`: "count", `{"count": -1}`: "count", `{"count": 1, "names": ["a", "b"]}`: "count",
		`{"names": ["a", "a"]}`: "names[1]", `{"names": ["a-"]}`: "names[0]", `{"names": ["` + spec.NewSandboxID() + `"]}`: "names[0]",
	} {
		_, err := spec.ChildNames(parse[api.ForkRequest](t, text))
		wantField(t, text, err, field)
	}
	for text, field := range map[string]string{
		`{}`: "image", `{"rollback": true, "image": "a"}`: "rollback", `{"image": "a", "keep": ["data"]}`: "keep[0]",
		`{"image": "a", "keep": ["/a", "/a/.."]}`: "keep[1]", `{"image": "a", "keep": ["/a/../run/secrets"]}`: "keep[0]",
	} {
		wantField(t, text, spec.CheckUpgrade(parse[api.UpgradeRequest](t, text)), field)
	}
	from, to := api.ImageConfig{Volumes: []string{"/old/", "/run/x", "/both"}}, api.ImageConfig{Volumes: []string{"new", "/both"}}
	if kept := spec.KeptPaths(nil, from, to); !slices.Equal(kept, []string{"/both", "/new", "/old"}) {
		t.Errorf("it keeps %q", kept)
	}
}

// FuzzSettings checks that settings are refused by a field, or else can be updated
// without a change to the copies that share their maps and slices.
func FuzzSettings(f *testing.F) {
	for text := range badSettings {
		f.Add(text, text)
	}
	f.Add(`{"labels": {"a": "1"}, "ports": [{"port": 1}, {"port": 2}]}`, `{"remove_labels": ["a"], "close_ports": [1], "open_ports": [{"port": 3}]}`)
	f.Fuzz(func(t *testing.T, create, change string) {
		var own api.Settings
		var update api.UpdateRequest
		if json.Unmarshal([]byte(create), &own) != nil || json.Unmarshal([]byte(change), &update) != nil {
			return
		}
		s, err := node.Resolve(api.Template{}, own)
		if err == nil {
			before, _ := json.Marshal(s)
			_, err = s.Updated(update, api.Policy{})
			if after, _ := json.Marshal(s); string(after) != string(before) {
				t.Errorf("the update changed %s to %s", before, after)
			}
		}
		if problem, ok := errors.AsType[*api.Error](err); err != nil && (!ok || problem.Field == "") {
			t.Errorf("%v names no field", err)
		}
	})
}

func FuzzKeptPaths(f *testing.F) {
	f.Add("/data/../run/secrets")
	f.Add("var//lib/")
	f.Fuzz(func(t *testing.T, volume string) {
		for _, kept := range spec.KeptPaths(nil, api.ImageConfig{Volumes: []string{volume}}, api.ImageConfig{}) {
			if kept == "/" || !path.IsAbs(kept) || kept != path.Clean(kept) || strings.HasPrefix(kept+"/", "/run/") {
				t.Errorf("%q keeps %q", volume, kept)
			}
		}
	})
}
