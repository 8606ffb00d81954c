package imagesource

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"golang.org/x/text/encoding/unicode"

	it "github.com/rouse-vm/rouse/ignite/image/imagetest"
)

func loginFile(host, pair string) string {
	return fmt.Sprintf("{\n\"auths\": {%q: {\"auth\": %q}}\n}\n", host, base64.StdEncoding.EncodeToString([]byte(pair)))
}

// loginFor gives the login as USER:PASSWORD, or the error's text.
func loginFor(t *testing.T, repository string) string {
	t.Helper()
	parsed, err := name.NewRepository(repository)
	if err != nil {
		t.Fatal(err)
	}
	login, err := findLogin(parsed)
	if err != nil {
		return err.Error()
	}
	config, err := login.Authorization()
	if err != nil {
		t.Fatal(err)
	}
	return config.Username + ":" + config.Password
}

func TestALoginFileMayBeSavedInManyWays(t *testing.T) {
	const host, pair = "registry.test:5000", "me:pass:word"
	clean := loginFile(host, pair)
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	if err != nil {
		t.Fatal(err)
	}
	for form, text := range map[string]string{
		"clean":                   clean,
		"BOM and CRLF":            "\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n"),
		"UTF-16":                  wide,
		"host in capitals":        loginFile(" Registry.TEST:5000 ", pair),
		"host as a URL":           loginFile("https://"+host+"/v2/", pair),
		"for one repository":      loginFile(host+"/app", pair),
		"encoded by echo":         loginFile(host, pair+"\n"),
		"spaces around the value": strings.Replace(clean, `"auth": "`, `"Auth": " `, 1),
		"name and password":       `{"auths": {"` + host + `": {"username": "me", "password": "pass:word"}}}`,
		"another's bad entry":     strings.Replace(clean, `"auths": {`, `"auths": {"other.test": {"auth": "?"},`, 1),
	} {
		useDockerConfig(t, []byte(text))
		if got := loginFor(t, host+"/app"); got != pair {
			t.Errorf("%s: got %q", form, got)
		}
		if got := loginFor(t, "registry.test/app"); got != ":" {
			t.Errorf("%s: another registry gets %q", form, got)
		}
	}
}

func TestEverySpellingOfTheDefaultRegistryHasOneLogin(t *testing.T) {
	for _, host := range []string{authn.DefaultAuthKey, name.DefaultRegistry, "docker.io"} {
		useDockerConfig(t, []byte(loginFile(host, "me:pass")))
		if got := loginFor(t, "team/app"); got != "me:pass" {
			t.Errorf("%s: got %q", host, got)
		}
	}
}

func TestABadLoginFileIsNamedWithoutItsPassword(t *testing.T) {
	for text, want := range map[string]string{
		"{\n\"auths\": {},\n}":                                 "line 3",
		`{"auths": {"registry.test": {"auth": "me:hunter2"}}}`: "USER:PASSWORD in base64",
		loginFile("registry.test", "hunter2"):                  "USER:PASSWORD in base64",
		strings.Repeat(" ", maxLoginFile+1):                    "limit of 4 MiB",
	} {
		useDockerConfig(t, []byte(text))
		if got := loginFor(t, "registry.test/app"); !strings.Contains(got, "config.json: ") || !strings.Contains(got, want) || strings.Contains(got, "hunter2") {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestLoginsAreLookedForInOrder(t *testing.T) {
	home := it.Files{
		".docker/config.json":          []byte(loginFile("a.test", "docker:1")),
		".config/containers/auth.json": []byte(strings.Replace(loginFile("b.test", "podman:1"), `{"b`, `{"a.test": {"username": "podman"}, "b`, 1)),
		"named.json":                   []byte(loginFile("a.test", "named:1")),
	}.Dir(t)
	for _, variable := range []string{"DOCKER_CONFIG", "DOCKER_AUTH_CONFIG", "REGISTRY_AUTH_FILE", "XDG_RUNTIME_DIR", "XDG_CONFIG_HOME"} {
		t.Setenv(variable, "")
	}
	want := func(logins string) {
		t.Helper()
		if got := loginFor(t, "a.test/app") + " " + loginFor(t, "b.test/app"); got != logins {
			t.Errorf("got %q, want %q", got, logins)
		}
	}
	t.Setenv("HOME", home)
	want("docker:1 podman:1")
	t.Setenv("REGISTRY_AUTH_FILE", filepath.Join(home, "named.json"))
	want("named:1 :")
	t.Setenv("DOCKER_CONFIG", t.TempDir())
	want(": :")
	t.Setenv("DOCKER_AUTH_CONFIG", loginFile("b.test", "variable:1"))
	want(": variable:1")
}

// It stops short of the look-up, which would run a credential helper that the input names.
func FuzzParseLogins(f *testing.F) {
	f.Add([]byte(loginFile("Registry.test", "me:pass")))
	f.Add([]byte("\xff\xfe{\x00}\x00"))
	f.Fuzz(func(t *testing.T, text []byte) {
		logins, err := parseLogins(bytes.NewReader(text))
		if err != nil {
			return
		}
		for key := range logins.AuthConfigs {
			if key != loginKey(key) {
				t.Errorf("the entry for %q could never be found", key)
			}
		}
	})
}
