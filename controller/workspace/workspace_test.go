package workspace_test

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/controller/spec"
	"github.com/rouse-vm/rouse/controller/store/storetest"
	"github.com/rouse-vm/rouse/controller/workspace"
	"github.com/rouse-vm/rouse/guest/protocol"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, want an error with %q", err, text)
	}
}

func TestASecretCanBeReadOnlyWithItsKeyFile(t *testing.T) {
	const value = "correct horse battery staple"
	db, path := storetest.New(t)
	keyPath := filepath.Join(t.TempDir(), "key")
	vault, err := workspace.OpenVault(db, keyPath)
	check(t, err)
	_, err = vault.Put("KEY", value)
	check(t, err)
	check(t, db.Flush(t.Context()))
	file, err := os.ReadFile(path)
	check(t, err)
	if bytes.Contains(file, []byte(value)) || bytes.Contains(file, []byte(base64.RawStdEncoding.EncodeToString([]byte(value[:24])))) {
		t.Error("the database holds the value")
	}
	if info, err := os.Stat(keyPath); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("the key file is %v, %v", info, err)
	}
	reveal := func() ([]protocol.Secret, error) {
		vault, err := workspace.OpenVault(db, keyPath)
		if err != nil {
			return nil, err
		}
		values, _, err := vault.Reveal([]string{"KEY"})
		return values, err
	}
	if values, err := reveal(); err != nil || values[0].Value != value {
		t.Fatalf("got %v, %v", values, err)
	}

	for content, want := range map[string]string{"\x01" + strings.Repeat("k", 32): "another key", "\x01short": "damaged", "\x02" + strings.Repeat("k", 32): "newer"} {
		check(t, os.WriteFile(keyPath, []byte(content), 0o600))
		_, err = reveal()
		wantError(t, err, want)
	}
	check(t, os.Remove(keyPath))
	_, err = reveal()
	wantError(t, err, "restore the file")
}

func TestAStampChangesOnlyWithTheValue(t *testing.T) {
	db, _ := storetest.New(t)
	vault, err := workspace.OpenVault(db, filepath.Join(t.TempDir(), "key"))
	check(t, err)
	put := func(value string, version int) workspace.Stamp {
		t.Helper()
		if secret, err := vault.Put("KEY", value); err != nil || secret.Version != version {
			t.Fatalf("got %+v, %v, want version %d", secret, err, version)
		}
		stamps, err := vault.Stamps([]string{"KEY"})
		check(t, err)
		return stamps["KEY"]
	}
	first, same, second := put("a", 1), put("a", 1), put("b", 2)
	check(t, vault.Remove("KEY"))
	if again := put("c", 1); first != same || first == second || first == again {
		t.Errorf("the stamps are %s, %s, %s and %s", first, same, second, again)
	}
	for _, value := range []string{"", "a\x00b", strings.Repeat("x", 64<<10+1)} {
		_, err := vault.Put("KEY", value)
		wantError(t, err, "value: must be 1 byte to 64KiB")
	}
}

func TestNamesAreLimitedInNumberAndBaseIsReserved(t *testing.T) {
	db, _ := storetest.New(t)
	templates := workspace.NewTemplates(db, spec.Node{Cores: 1})
	for i := range 1000 {
		check(t, templates.Put(api.Template{Name: fmt.Sprint("t", i)}))
	}
	check(t, db.Flush(t.Context()))
	wantError(t, templates.Put(api.Template{Name: "more"}), "1000 templates")
	check(t, templates.Put(api.Template{Name: "t1"}))
	wantError(t, templates.Remove("more"), "rouse template list")

	images := workspace.NewImages(db, api.Image{})
	wantError(t, images.CheckName("base"), "built-in")
	wantError(t, images.Remove("base"), "built in")
}

func TestRedactHidesWholeValuesAndThoseCutAtEitherEnd(t *testing.T) {
	secrets := []protocol.Secret{{Value: " opensesame\n"}, {Value: "sesame-oil"}, {Value: "KEY\nMIIEvQIBADAN\nEND"}, {Value: "größenwahn"}}
	for output, want := range map[string]string{
		"a opensesame b":             "a [secret] b",
		"opensesame-oil!":            "[secret]!",
		"nsesame is cut":             "[secret] is cut",
		"cut is openses":             "cut is [secret]",
		"k=KEY MIIEvQIBADAN END.":    "k=[secret].",
		"bad KEY line MIIEvQIBADAN.": "bad KEY line [secret].",
		"\uFFFDßenwahn is cut":       "[secret] is cut",
		"we open the door":           "we open the door",
	} {
		if got := workspace.Redact(output, secrets); got != want {
			t.Errorf("%q gave %q, want %q", output, got, want)
		}
	}
}

func FuzzRedact(f *testing.F) {
	f.Add("key=", "XYXY", "XY\n")
	f.Fuzz(func(t *testing.T, before, value, after string) {
		got := workspace.Redact(before+value+after, []protocol.Secret{{Value: value}})
		for part := range strings.SplitSeq(got, "[secret]") {
			if value := strings.TrimSpace(value); value != "" && strings.Contains(part, value) {
				t.Errorf("%q shows %q", got, value)
			}
		}
	})
}
