package debian

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
)

func TestTheMirrorIsThatOfTheHostsOwnRelease(t *testing.T) {
	got, err := parseSource("one\nhttp_proxy=http://proxy.test\none-security http://b.test/\none http://a.test/debian/\n")
	if err != nil || got.release != "one" || got.mirror != "http://a.test/debian/" || !slices.Equal(got.proxies, []string{"http_proxy=http://proxy.test"}) {
		t.Errorf("got %+v, %v", got, err)
	}
	if _, err := parseSource("one\n\ntwo http://a.test/\n"); err == nil {
		t.Error("another release's mirror was taken")
	}
}

func TestAListOfMirrorsGivesItsFirst(t *testing.T) {
	list := filepath.Join(t.TempDir(), "debian.list")
	if err := os.WriteFile(list, []byte("# nearest first\n\nhttp://a.test/debian\tpriority:1\nhttp://b.test/debian\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	got, err := parseSource("one\n\none mirror+file:" + list + "/\n")
	if err != nil || got.mirror != "http://a.test/debian" {
		t.Errorf("got %+v, %v", got, err)
	}
}
