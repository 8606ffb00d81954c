package tree_test

import (
	"archive/tar"
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/rouse-vm/rouse/internal/tree"
)

// unpackBeside unpacks data into a folder that has a neighbour, and fails the
// test if that changes, or if the result holds a privilege or a device.
func unpackBeside(t *testing.T, scratch string, data []byte) error {
	t.Helper()
	check(t, write(scratch+"/outside/secret", "old", 0o644), os.Mkdir(scratch+"/target", 0o755),
		os.Symlink("../outside", scratch+"/target/planted"))
	folderBefore, secretBefore := *statOf(t, scratch+"/outside"), *statOf(t, scratch+"/outside/secret")

	_, err := tree.Unpack(bytes.NewReader(data), scratch+"/target", nil)

	if statOf(t, scratch+"/outside").Ctim != folderBefore.Ctim || *statOf(t, scratch+"/outside/secret") != secretBefore {
		t.Error("the neighbour was touched")
	}
	expect(t, scratch+"/outside", map[string]seen{"secret": {0o644, "old"}})
	if entries, _ := os.ReadDir(scratch); len(entries) != 2 {
		t.Errorf("beside the target lie %v", entries)
	}
	check(t, filepath.Walk(scratch+"/target", func(path string, info fs.FileInfo, err error) error {
		if err == nil && info.Mode()&^(fs.ModePerm|fs.ModeDir|fs.ModeSymlink) != 0 {
			t.Errorf("%s has the mode %v", path, info.Mode())
		}
		return nil
	}))
	return err
}

func escapes(scratch string) map[string][]tar.Header {
	return map[string][]tar.Header{
		"dots":                    {regular("../outside/secret")},
		"dots in the middle":      {folder("a"), regular("a/../../outside/secret")},
		"absolute name":           {regular(scratch + "/outside/secret")},
		"relative link":           {symlink("a", "../outside"), regular("a/secret")},
		"absolute link":           {symlink("a", scratch+"/outside"), regular("a/secret")},
		"chain of links":          {symlink("a", "."), symlink("b", "a/.."), regular("b/outside/secret")},
		"link that was there":     {regular("planted/secret")},
		"folder over a link":      {symlink("a", "../outside"), folder("a")},
		"link over a folder":      {folder("a"), symlink("a", "../outside"), regular("a/secret")},
		"link over the target":    {symlink(".", "../outside"), regular("secret")},
		"link that is re-pointed": {folder("d"), symlink("a", "d"), regular("a/x"), symlink("a", "../outside"), regular("a/secret")},
		"hard link":               {hardlink("a", "../outside/secret")},
		"absolute hard link":      {hardlink("a", scratch+"/outside/secret")},
		"hard link through link":  {hardlink("a", "planted/secret")},
	}
}

func TestNoArchiveLeavesTheTarget(t *testing.T) {
	for name := range escapes("") {
		t.Run(name, func(t *testing.T) {
			scratch := t.TempDir()
			if unpackBeside(t, scratch, archive(escapes(scratch)[name]...)) == nil {
				t.Error("it was accepted")
			}
		})
	}
}

func TestAFileReplacesALinkAndPrivilegesAreDropped(t *testing.T) {
	scratch := t.TempDir()
	check(t, unpackBeside(t, scratch, archive(
		tar.Header{Typeflag: tar.TypeXGlobalHeader, PAXRecords: map[string]string{"comment": "as git writes"}},
		symlink("a", "../outside/secret"), hardlink("b", "a"), regular("a"),
		tar.Header{Typeflag: tar.TypeReg, Name: "setuid", Mode: 0o6777, Uid: 7},
		tar.Header{Typeflag: tar.TypeDir, Name: "shut", Mode: 0o2000}, regular("shut/in"), regular("implied/in"),
		tar.Header{Typeflag: tar.TypeChar, Name: "null", Devmajor: 1, Devminor: 3},
	)))
	expect(t, scratch+"/target", map[string]seen{
		"planted": {aLink, "../outside"}, "a": {0o644, "new"}, "b": {aLink, "../outside/secret"}, "setuid": {0o755, "new"},
		"shut": {fs.ModeDir | 0o700, ""}, "shut/in": {0o644, "new"}, "implied": {aFolder, ""}, "implied/in": {0o644, "new"},
	})
	if uid := statOf(t, scratch+"/target/setuid").Uid; int(uid) != os.Getuid() {
		t.Errorf("the file belongs to %d", uid)
	}
}

func TestUnpackMergesAndKeepsOldModes(t *testing.T) {
	dir := t.TempDir()
	check(t, write(dir+"/usr/bin/old", "old", 0o700), write(dir+"/other", "old", 0o644), os.Symlink("usr/bin", dir+"/bin"))
	_, err := tree.Unpack(bytes.NewReader(archive(folder("./"), folder("bin"), regular("bin/old"), regular("bin/new"))), dir, self())
	check(t, err)
	expect(t, dir, map[string]seen{
		"usr": {aFolder, ""}, "usr/bin": {aFolder, ""}, "bin": {aLink, "usr/bin"},
		"usr/bin/old": {0o700, "new"}, "usr/bin/new": {0o644, "new"}, "other": {0o644, "old"},
	})
}

func TestACutArchiveIsAnErrorAndLeavesOnlyWholeFiles(t *testing.T) {
	data := archive(regular("old"), regular("fresh"))
	for _, cut := range []int{0, 100, 512, 514, 1024, 1536, 1538, 2048, 2560, len(data) - 1} {
		dir := t.TempDir()
		check(t, write(dir+"/old", "old", 0o644))
		if _, err := tree.Unpack(bytes.NewReader(data[:cut]), dir, nil); err == nil || !strings.Contains(err.Error(), "cut short") {
			t.Errorf("cut at %d: %v", cut, err)
		}
		want := map[string]seen{"old": {0o644, "old"}}
		if cut > 514 {
			want["old"] = seen{0o644, "new"}
		}
		if cut > 1538 {
			want["fresh"] = seen{0o644, "new"}
		}
		expect(t, dir, want)
	}
}

func TestBadArchivesAreRefusedWithTheirCause(t *testing.T) {
	var huge bytes.Buffer
	check(t, tar.NewWriter(&huge).WriteHeader(&tar.Header{Name: "huge", Size: tree.MaxBytes + 1}))
	for want, data := range map[string][]byte{
		"not an uncompressed tar": bytes.Repeat([]byte("\x1f\x8b"), 1024),
		"at most 64 GiB":          huge.Bytes(),
		"256 folders deep":        archive(regular(strings.Repeat("a/", 300) + "a")),
		"the limit is 4095":       archive(regular(strings.Repeat("a", 5000))),
		"unknown kind":            archive(tar.Header{Typeflag: 'V', Name: "a"}),
	} {
		dir := t.TempDir()
		_, err := tree.Unpack(bytes.NewReader(data), dir+"/new", nil)
		if _, refused := errors.AsType[tree.Refusal](err); !refused || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
		expect(t, dir, map[string]seen{})
	}
}

func TestUnpackNeverWaitsOnAFIFO(t *testing.T) {
	dir := t.TempDir()
	check(t, syscall.Mkfifo(dir+"/fifo", 0o644))
	for _, target := range []string{dir, dir + "/fifo"} {
		if _, err := tree.Unpack(bytes.NewReader(archive(regular("fifo/a"))), target, nil); err == nil {
			t.Errorf("unpacked into %s", target)
		}
	}
}

func FuzzUnpackStaysInTheTarget(f *testing.F) {
	for _, headers := range escapes("..") {
		f.Add(archive(headers...))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		// A few bytes can describe a sparse file that would fill the disk.
		for r := tar.NewReader(bytes.NewReader(data)); ; {
			if header, err := r.Next(); err != nil {
				break
			} else if header.Size > 1<<20 {
				t.Skip()
			}
		}
		_ = unpackBeside(t, t.TempDir(), data)
	})
}

// Checksums stop most changes to a tar's bytes, so this varies its entries.
func FuzzEntriesStayInTheTarget(f *testing.F) {
	f.Add("l a ../outside\nf a/secret")
	f.Add("d a\nl a/b ..\nl c a/b/..\nh d c/outside/secret\nd c/outside")
	f.Fuzz(func(t *testing.T, script string) {
		scratch := t.TempDir()
		var headers []tar.Header
		for line := range strings.Lines(strings.ReplaceAll(script, "\x00", "")) {
			words := append(strings.Fields(line), "f", "f", "f")
			// Whatever a name or link climbs, it stays within the test's own folder.
			if strings.Count(script, "..") > 3 || words[1][0] == '/' || words[2][0] == '/' || len(line) > 200 {
				t.Skip()
			}
			name := strings.TrimRight(words[1], "/")
			headers = append(headers, []tar.Header{folder(name), symlink(name, words[2]), hardlink(name, words[2]), regular(name)}[(strings.Index("dlh", words[0][:1])+4)%4])
		}
		check(t, os.MkdirAll(scratch+"/1/2/3", 0o755))
		_ = unpackBeside(t, scratch+"/1/2/3", archive(headers...))
	})
}
