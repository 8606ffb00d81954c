package tree_test

import (
	"bytes"
	"io/fs"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/rouse-vm/rouse/internal/tree"
)

var names = rapid.OneOf(
	rapid.SampledFrom([]string{"a", "a b", "-rf", "...", "..a", "a\nb", `a\b`, "é", "\xff\xfe", "a=b", strings.Repeat("n", 255)}),
	rapid.StringMatching(`[a-c]{1,3}`),
)

// grow fills dir with a random tree, and returns its regular files.
func grow(t *rapid.T, dir string) (files []string) {
	folders := []string{dir}
	for range rapid.IntRange(0, 14).Draw(t, "entries") {
		path := rapid.SampledFrom(folders).Draw(t, "folder") + "/" + names.Draw(t, "name")
		if _, err := os.Lstat(path); err == nil {
			continue
		}
		perm := fs.FileMode(rapid.IntRange(0, 0o777).Draw(t, "perm"))
		switch kind := rapid.IntRange(0, 4).Draw(t, "kind"); {
		case kind == 0:
			check(t, os.Mkdir(path, 0o700), os.Chmod(path, perm|0o700))
			folders = append(folders, path)
		case kind == 1:
			check(t, os.Symlink(rapid.SampledFrom([]string{"/", "../", ""}).Draw(t, "start")+names.Draw(t, "target"), path))
		case kind == 2 && len(files) > 0:
			check(t, os.Link(rapid.SampledFrom(files).Draw(t, "first"), path))
			files = append(files, path)
		default:
			size := rapid.SampledFrom([]int{0, 1, 511, 512, 256<<10 + 1}).Draw(t, "size")
			modified := time.Unix(rapid.Int64Range(1, 2e9).Draw(t, "time"), 0)
			check(t, write(path, strings.Repeat(path[len(dir):], size)[:size], perm|0o400), os.Chtimes(path, modified, modified))
			files = append(files, path)
		}
	}
	return files
}

func TestAnyTreeSurvivesARoundTrip(t *testing.T) {
	scratch := t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		from, to := scratch+"/from", scratch+"/to"
		check(t, os.RemoveAll(from), os.RemoveAll(to), os.Mkdir(from, 0o755))
		files := grow(t, from)
		var packed bytes.Buffer
		check(t, tree.Pack(&packed, from))
		want := survey(t, from)
		// The second time, every entry meets one that is there.
		for range 2 {
			summary, err := tree.Unpack(bytes.NewReader(packed.Bytes()), to, self())
			check(t, err)
			expect(t, to, want)
			if summary.Entries != len(want)+1 {
				t.Fatalf("counted %d entries of %d", summary.Entries, len(want)+1)
			}
			for _, path := range files {
				if was, is := statOf(t, path), statOf(t, to+path[len(from):]); was.Nlink != is.Nlink || was.Mtim != is.Mtim {
					t.Fatalf("%q had %d links at %v, and has %d at %v", path, was.Nlink, was.Mtim, is.Nlink, is.Mtim)
				}
			}
		}
	})
}

func TestPackFollowsOnlyTheFolderItselfAndNeverOpensAFIFO(t *testing.T) {
	dir := t.TempDir()
	old := time.Unix(1e9, 0)
	check(t, write(dir+"/from/sub/file", "text", 0o644), syscall.Mkfifo(dir+"/from/fifo", 0o644),
		os.Symlink("from", dir+"/link"), os.Chtimes(dir+"/from/sub", old, old))
	var packed bytes.Buffer
	check(t, tree.Pack(&packed, dir+"/link"))
	summary, err := tree.Unpack(&packed, dir+"/to", nil)
	check(t, err)
	expect(t, dir+"/to", map[string]seen{"sub": {aFolder, ""}, "sub/file": {0o644, "text"}})
	if summary != (tree.Summary{Entries: 3, Bytes: 4, Skipped: 1}) || statOf(t, dir+"/to/sub").Mtim.Sec != old.Unix() {
		t.Errorf("got %+v, and a folder of the time %v", summary, statOf(t, dir+"/to/sub").Mtim)
	}
	if err := tree.Pack(&packed, dir+"/from/fifo"); err == nil {
		t.Error("packed a FIFO as a folder")
	}
}

func TestPackAndUnpackAgreeOnTheDepthLimit(t *testing.T) {
	dir := t.TempDir()
	deepest := dir + "/from/" + strings.Join(slices.Repeat([]string{"d"}, tree.MaxDepth), "/")
	var packed bytes.Buffer
	check(t, os.MkdirAll(deepest, 0o755), tree.Pack(&packed, dir+"/from"))
	_, err := tree.Unpack(&packed, dir+"/to", nil)
	check(t, err, os.Mkdir(deepest+"/d", 0o755))
	if err := tree.Pack(&packed, dir+"/from"); err == nil || !strings.Contains(err.Error(), "256 folders deep") {
		t.Errorf("one level more: %v", err)
	}
}
