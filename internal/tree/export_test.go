package tree_test

import (
	"archive/tar"
	"bytes"
	"errors"
	"io/fs"
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rouse-vm/rouse/internal/tree"
)

// carry exports paths below old, and imports them into a new root after prepare
// has filled the folder that stands for old there. It returns that folder.
func carry(t *testing.T, old string, prepare func(dir string), paths ...string) string {
	t.Helper()
	for i := range paths {
		paths[i] = old + paths[i]
	}
	var export bytes.Buffer
	check(t, tree.Export(&export, paths, []string{old + "/secrets"}))
	root := t.TempDir()
	check(t, os.MkdirAll(root+old, 0o755))
	prepare(root + old)
	check(t, tree.Import(&export, root))
	return root + old
}

func TestExportKeepsEverythingAboutAFile(t *testing.T) {
	old := t.TempDir()
	modified := time.Unix(1e9, 123456789)
	check(t, write(old+"/home/app/data/tool", "text", 0o755), write(old+"/home/app/data/sparse", "start", 0o600),
		os.Mkdir(old+"/other", 0o700), os.Link(old+"/home/app/data/tool", old+"/other/same"),
		os.Symlink("/nowhere", old+"/other/link"), unix.Mkfifo(old+"/other/fifo", 0o640))
	if os.Getuid() == 0 {
		check(t, os.Chown(old+"/home/app", 70, 71), os.Chown(old+"/home/app/data/tool", 72, 73), os.Lchown(old+"/other/link", 74, 75))
	}
	sparse, err := os.OpenFile(old+"/home/app/data/sparse", os.O_WRONLY, 0)
	check(t, err)
	_, err = sparse.WriteAt([]byte("middle"), 4<<20)
	check(t, err, sparse.Truncate(8<<20), sparse.Close(), os.Chmod(old+"/home/app/data/tool", fs.ModeSetuid|0o755),
		os.Chmod(old+"/home/app", 0o750), os.Chmod(old+"/home/app/data", fs.ModeSetgid|fs.ModeSticky|0o770),
		os.Chtimes(old+"/home/app/data/tool", modified, modified))

	dir := carry(t, old, func(string) {}, "/home/app/data", "/other/", "/home/app/data/tool", "/missing", "/other/fifo/x")

	want := survey(t, old)
	expect(t, dir, want)
	for name := range want {
		was, is := statOf(t, old+"/"+name), statOf(t, dir+"/"+name)
		if was.Uid != is.Uid || was.Gid != is.Gid || was.Mtim != is.Mtim || was.Nlink != is.Nlink || is.Blocks > was.Blocks {
			t.Errorf("%s was %+v, and is %+v", name, was, is)
		}
	}
}

func TestExportKeepsExtendedAttributes(t *testing.T) {
	old := t.TempDir()
	check(t, write(old+"/data/file", "", 0o644))
	attributes := map[string]string{"user.a=b": "\x00\xff\n", "user.empty": ""}
	for name, value := range attributes {
		err := unix.Setxattr(old+"/data/file", name, []byte(value), 0)
		if errors.Is(err, unix.ENOTSUP) {
			t.Skip("the temporary folder's file system has no extended attributes")
		}
		check(t, err)
	}
	dir := carry(t, old, func(string) {}, "/data")
	for name, value := range attributes {
		got := make([]byte, 16)
		n, err := unix.Getxattr(dir+"/data/file", name, got)
		if err != nil || string(got[:n]) != value {
			t.Errorf("%s: %q, %v", name, got, err)
		}
	}
}

func TestAKeptPathReplacesTheNewImages(t *testing.T) {
	old := t.TempDir()
	check(t, write(old+"/data/mine", "old", 0o644), write(old+"/conf", "old", 0o600), write(old+"/moved/mine", "old", 0o644),
		write(old+"/elsewhere/mine", "old", 0o644), os.Symlink("elsewhere", old+"/linked"), write(old+"/secrets/key", "old", 0o600))
	dir := carry(t, old, func(dir string) {
		check(t, write(dir+"/data/sub/sample", "new", 0o644), write(dir+"/conf/sample", "new", 0o644), write(dir+"/program", "new", 0o755),
			write(dir+"/target/sample", "new", 0o644), os.Symlink("target", dir+"/moved"), write(dir+"/missing", "new", 0o644))
	}, "/data", "/conf", "/moved", "/linked", "/missing", "/secrets")
	expect(t, dir, map[string]seen{
		"data": {aFolder, ""}, "data/mine": {0o644, "old"}, "conf": {0o600, "old"},
		"moved": {aLink, "target"}, "target": {aFolder, ""}, "target/mine": {0o644, "old"},
		"linked": {aFolder, ""}, "linked/mine": {0o644, "old"},
		"program": {0o755, "new"}, "missing": {0o644, "new"},
	})
}

func TestPathsThatTheNewImageJoinsBothSurvive(t *testing.T) {
	old := t.TempDir()
	check(t, write(old+"/a/one", "old", 0o644), write(old+"/b/two", "old", 0o644))
	dir := carry(t, old, func(dir string) { check(t, os.Symlink("a", dir+"/b")) }, "/a", "/b")
	expect(t, dir+"/a", map[string]seen{"one": {0o644, "old"}, "two": {0o644, "old"}})
}

func TestExportRefusesTheRootAndRelativePaths(t *testing.T) {
	for path, want := range map[string]string{"/": "whole file system", "data": "not an absolute path"} {
		if err := tree.Export(new(bytes.Buffer), []string{path}, nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v", path, err)
		}
	}
}

func TestImportRefusesANewerExportUntouched(t *testing.T) {
	root := t.TempDir()
	check(t, write(root+"/data", "old", 0o644))
	err := tree.Import(bytes.NewReader(archive(
		tar.Header{Typeflag: tar.TypeXGlobalHeader, PAXRecords: map[string]string{"ROUSE.version": "2"}},
		tar.Header{Typeflag: tar.TypeReg, Name: "0", PAXRecords: map[string]string{"ROUSE.kept": "/data"}},
	)), root)
	if err == nil || !strings.Contains(err.Error(), `version "2"`) {
		t.Errorf("got %v", err)
	}
	expect(t, root, map[string]seen{"data": {0o644, "old"}})
}
