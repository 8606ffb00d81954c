package datadir

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func openAndClose(t *testing.T, path string) *Dir {
	t.Helper()
	dir, err := Open(path)
	check(t, err)
	check(t, dir.Close())
	return dir
}

func TestAFolderIsPrivateAndKeepsItsOwnValues(t *testing.T) {
	path := t.TempDir()
	check(t, os.Chmod(path, 0o755))
	first, again, other := openAndClose(t, path), openAndClose(t, path), openAndClose(t, filepath.Join(t.TempDir(), "a", "b"))
	if first.Token != again.Token || first.Installation != again.Installation ||
		first.Token == other.Token || first.Installation == other.Installation || first.Token == first.Installation {
		t.Errorf("got %+v, then %+v, and elsewhere %+v", first, again, other)
	}
	for name, want := range map[string]fs.FileMode{"": 0o700, TokenFile: 0o600} {
		if info, err := os.Stat(first.Join(name)); err != nil || info.Mode().Perm() != want {
			t.Errorf("%q: %v, %v", name, info, err)
		}
	}
}

func TestATokenThatTheUserWroteIsTidiedOrRefusedUntouched(t *testing.T) {
	const token = "My-own-token-0123456789"
	for text, valid := range map[string]bool{
		token + "\n": true, " " + token + " \r\n": true, "\ufeff" + token: true, "": false, "short": false, token + "\n" + token: false,
	} {
		path := t.TempDir()
		check(t, os.WriteFile(filepath.Join(path, TokenFile), []byte(text), 0o644))
		dir, err := Open(path)
		want := text
		if valid {
			want = token + "\n"
			check(t, err)
			if check(t, dir.Close()); dir.Token != token {
				t.Errorf("%q gave %q", text, dir.Token)
			}
		} else if err == nil || !strings.Contains(err.Error(), TokenFile) || strings.Contains(err.Error(), token) {
			t.Errorf("%q gave %v", text, err)
		}
		if kept, _ := os.ReadFile(filepath.Join(path, TokenFile)); string(kept) != want {
			t.Errorf("%q became %q", text, kept)
		}
	}
}

func TestAFolderThatUsersShareIsRefusedUntouched(t *testing.T) {
	path := t.TempDir()
	check(t, os.Chmod(path, fs.ModeSticky|0o777))
	_, err := Open(path)
	if info, _ := os.Stat(path); err == nil || info.Mode().Perm() != 0o777 {
		t.Errorf("got %v and the mode %v", err, info.Mode())
	}
}
