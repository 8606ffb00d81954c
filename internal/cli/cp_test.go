package cli

import (
	"cmp"
	"io"
	"os"
	"strings"
	"testing"
)

// copyInFolder copies within a new folder, whose disk also stands in for the sandbox of SRC.
func copyInFolder(t *testing.T, src, dst string, parents bool) error {
	t.Helper()
	t.Chdir(t.TempDir())
	err := cmp.Or(os.MkdirAll("src/sub", 0o755), os.WriteFile("src/sub/file", []byte("new"), 0o644), os.Symlink("sub/file", "src/link"),
		os.Mkdir("dir", 0o755), os.WriteFile("old", []byte("old"), 0o644), os.Symlink("old", "to-old"),
		os.Mkdir("planted", 0o755), os.Symlink("../old", "planted/file"), os.Symlink("../dir", "planted/sub"))
	if err != nil {
		t.Fatal(err)
	}
	a := &app{stdin: strings.NewReader("new"), stdout: io.Discard, stderr: io.Discard}
	from := a.placeOf(nil, src, parents)
	if !from.isStdio() {
		from.sandbox = "sb"
	}
	_, err = a.copy(t.Context(), from, a.placeOf(nil, dst, parents), false)
	return err
}

func TestCopyChoosesItsDestinationAsCpDoes(t *testing.T) {
	for _, c := range []struct {
		src, dst, want string
		parents        bool
	}{
		{src: "src/sub/file", dst: "fresh", want: "fresh"},
		{src: "src/sub/file", dst: "old", want: "old"},
		{src: "src/sub/file", dst: "to-old", want: "old"},
		{src: "src/sub/file", dst: "dir", want: "dir/file"},
		{src: "src/sub/file", dst: ".", want: "file"},
		{src: "src/link", dst: "dir/", want: "dir/link"},
		{src: "src/sub/file", dst: "./a:b", want: "a:b"},
		{src: "src/sub/file", dst: "x/y/", want: "x/y/file", parents: true},
		{src: "src", dst: "fresh", want: "fresh/sub/file"},
		{src: "src", dst: "fresh/", want: "fresh/sub/file"},
		{src: "src/", dst: "dir", want: "dir/src/sub/file"},
		{src: "src/.", dst: "dir", want: "dir/sub/file"},
		{src: "src/sub/..", dst: "dir", want: "dir/sub/file"},
		{src: "src", dst: "x/y", want: "x/y/sub/file", parents: true},
	} {
		err := copyInFolder(t, c.src, c.dst, c.parents)
		if got, _ := os.ReadFile(c.want); err != nil || string(got) != "new" {
			t.Errorf("%+v: got %q, %v", c, got, err)
		}
	}
}

func TestCopyRefusesWhatCpDoes(t *testing.T) {
	for _, c := range []struct{ src, dst, want string }{
		{"missing", "dir", "no such file"},
		{"src/sub/file", "fresh/", "--parents"},
		{"src/sub/file", "x/y", "no such file"},
		{"src", "x/y", "no such file"},
		{"src", "old", "not a folder"},
		{"src", "-", "--tar"},
		{"-", "dir", "name the file"},
	} {
		if err := copyInFolder(t, c.src, c.dst, false); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%+v: got %v", c, err)
		}
	}
}

func TestCopyNeverFollowsALinkThatAnEarlierCopyLeft(t *testing.T) {
	err := copyInFolder(t, "src/sub/file", "planted", false)
	if old, _ := os.ReadFile("old"); err != nil || string(old) != "old" {
		t.Errorf("the link's target holds %q, %v", old, err)
	}
	err = copyInFolder(t, "src/sub", "planted", false)
	if entries, _ := os.ReadDir("dir"); err == nil || len(entries) > 0 {
		t.Errorf("the link's target holds %v, %v", entries, err)
	}
}
