package tree_test

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"strings"
	"syscall"
	"testing"
	"testing/iotest"

	"github.com/rouse-vm/rouse/internal/tree"
)

func put(path string, file tree.File) error {
	_, err := tree.WriteFile(path, strings.NewReader("new"), file)
	return err
}

func TestWriteKeepsAnOldModeAndGoesThroughLinks(t *testing.T) {
	dir := t.TempDir()
	check(t, write(dir+"/deep/er/old", "old", fs.ModeSetuid|0o750), os.Symlink("deep/er", dir+"/via"),
		os.Symlink("via/../er/old", dir+"/link"), os.Symlink(dir+"/made", dir+"/dangling"))
	file := tree.File{Perm: 0o666, Owner: self()}
	check(t, put(dir+"/link", file), put(dir+"/dangling", file))
	expect(t, dir, map[string]seen{
		"deep": {aFolder, ""}, "deep/er": {aFolder, ""}, "deep/er/old": {fs.ModeSetuid | 0o750, "new"}, "made": {0o666, "new"},
		"via": {aLink, "deep/er"}, "link": {aLink, "via/../er/old"}, "dangling": {aLink, dir + "/made"},
	})
}

func TestWriteForTheUserGivesNoPrivilege(t *testing.T) {
	dir := t.TempDir()
	check(t, write(dir+"/setuid", "old", fs.ModeSetuid|0o755), write(dir+"/kept", "old", 0o644), os.Symlink("kept", dir+"/link"))
	file := tree.File{Perm: fs.ModeSetuid | 0o777, NoFollow: true}
	check(t, put(dir+"/setuid", file), put(dir+"/link", file))
	expect(t, dir, map[string]seen{"setuid": {0o755, "new"}, "link": {0o755, "new"}, "kept": {0o644, "old"}})
}

func TestFailedWriteLeavesNothing(t *testing.T) {
	dir := t.TempDir()
	check(t, write(dir+"/old", "old", 0o644))
	for _, path := range []string{dir + "/old", dir + "/new", dir + "/a/b/new"} {
		cut := io.MultiReader(strings.NewReader(strings.Repeat("x", 1<<20)), iotest.ErrReader(io.ErrUnexpectedEOF))
		err := tree.WithParents(path, true, nil, func() error {
			_, err := tree.WriteFile(path, cut, tree.File{Perm: 0o644})
			return err
		})
		if !errors.Is(err, io.ErrUnexpectedEOF) {
			t.Errorf("%s: %v", path, err)
		}
	}
	expect(t, dir, map[string]seen{"old": {0o644, "old"}})
}

func TestWriteRefusesABadPathBeforeItReads(t *testing.T) {
	dir := t.TempDir()
	check(t, syscall.Mkfifo(dir+"/fifo", 0o644), os.Symlink("loop", dir+"/loop"))
	for path, want := range map[string]string{
		dir: "is a folder", dir + "/new/": "is a folder", dir + "/fifo": "is a FIFO", dir + "/fifo/x": "not a directory",
		dir + "/loop": "too many levels", dir + "/no/x": "no such file",
	} {
		_, err := tree.WriteFile(path, iotest.ErrReader(errors.New("read")), tree.File{})
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", path, err, want)
		}
	}
}
