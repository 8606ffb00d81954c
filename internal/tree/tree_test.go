package tree_test

import (
	"archive/tar"
	"bytes"
	"cmp"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	gocmp "github.com/google/go-cmp/cmp"

	"github.com/rouse-vm/rouse/internal/tree"
)

func TestMain(m *testing.M) {
	syscall.Umask(0o022)
	os.Exit(m.Run())
}

// failer is met by both testing.T and rapid.T.
type failer interface {
	Helper()
	Fatalf(format string, args ...any)
}

func check(t failer, errs ...error) {
	t.Helper()
	if err := cmp.Or(errs...); err != nil {
		t.Fatalf("%v", err)
	}
}

func self() *tree.Owner { return &tree.Owner{UID: os.Getuid(), GID: os.Getgid()} }

func write(path, content string, perm fs.FileMode) error {
	return cmp.Or(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(content), 0o600), os.Chmod(path, perm))
}

// seen is a file as a test compares it.
type seen struct {
	Mode    fs.FileMode
	Content string
}

func survey(t failer, dir string) map[string]seen {
	t.Helper()
	files := map[string]seen{}
	check(t, filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		if err != nil || path == dir {
			return err
		}
		file := seen{Mode: info.Mode()}
		switch info.Mode().Type() {
		case 0:
			var content []byte
			content, err = os.ReadFile(path)
			file.Content = string(content)
		case fs.ModeSymlink:
			file.Content, err = os.Readlink(path)
		}
		files[path[len(dir)+1:]] = file
		return err
	}))
	return files
}

func expect(t failer, dir string, want map[string]seen) {
	t.Helper()
	if diff := gocmp.Diff(want, survey(t, dir)); diff != "" {
		t.Fatalf("%s differs (-want +got):\n%s", dir, diff)
	}
}

func statOf(t failer, path string) *syscall.Stat_t {
	t.Helper()
	info, err := os.Lstat(path)
	check(t, err)
	return info.Sys().(*syscall.Stat_t)
}

// archive makes a tar. Each regular file holds "new".
func archive(headers ...tar.Header) []byte {
	var out bytes.Buffer
	w := tar.NewWriter(&out)
	for _, header := range headers {
		content := ""
		if header.Typeflag == tar.TypeReg {
			content = "new"
		}
		header.Size = int64(len(content))
		if err := w.WriteHeader(&header); err != nil {
			panic(fmt.Sprint(header.Name, err))
		}
		_, _ = w.Write([]byte(content))
	}
	_ = w.Close()
	return out.Bytes()
}

func regular(name string) tar.Header {
	return tar.Header{Typeflag: tar.TypeReg, Name: name, Mode: 0o644}
}

func folder(name string) tar.Header {
	return tar.Header{Typeflag: tar.TypeDir, Name: name, Mode: 0o700}
}

func symlink(name, target string) tar.Header {
	return tar.Header{Typeflag: tar.TypeSymlink, Name: name, Linkname: target}
}

func hardlink(name, target string) tar.Header {
	return tar.Header{Typeflag: tar.TypeLink, Name: name, Linkname: target}
}

const (
	aFolder = fs.ModeDir | 0o755
	aLink   = fs.ModeSymlink | 0o777
)
