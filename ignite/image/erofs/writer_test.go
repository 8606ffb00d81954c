package erofs_test

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"github.com/rouse-vm/rouse/ignite/image/erofs"
	"github.com/rouse-vm/rouse/ignite/image/imagetest"
)

type fixture struct {
	t    rapid.TB
	file *os.File
	w    *erofs.Writer
	root *erofs.Node
}

func newFixture(t rapid.TB, dir string) *fixture {
	file, err := os.Create(filepath.Join(dir, "fs"))
	if err != nil {
		t.Fatal(err)
	}
	return &fixture{t, file, erofs.NewWriter(file), newDir()}
}

func newDir() *erofs.Node {
	return &erofs.Node{Mode: unix.S_IFDIR | 0o755, ModTime: time.Unix(0, 0), Children: map[string]*erofs.Node{}}
}

func (f *fixture) newFile(content string) *erofs.Node {
	extent, err := f.w.Append(strings.NewReader(content), int64(len(content)))
	if err != nil {
		f.t.Fatal(err)
	}
	return &erofs.Node{Mode: unix.S_IFREG | 0o644, Content: extent}
}

func (f *fixture) finish() map[string]imagetest.Inode {
	defer f.file.Close()
	if err := f.w.Finish(f.root); err != nil {
		f.t.Fatal(err)
	}
	if info, err := f.file.Stat(); err != nil || info.Size()%erofs.BlockSize != 0 {
		f.t.Fatalf("the file is not whole blocks: %v, %v", info, err)
	}
	tree, err := imagetest.ReadTree(f.file)
	if err != nil {
		f.t.Fatal(err)
	}
	return tree
}

func TestSizesAroundEveryBoundaryReadBack(t *testing.T) {
	dir := t.TempDir()
	near := func(t *rapid.T, edges ...int) int {
		return max(1, rapid.SampledFrom(edges).Draw(t, "edge")+rapid.IntRange(-70, 0).Draw(t, "offset"))
	}
	rapid.Check(t, func(t *rapid.T) {
		f := newFixture(t, dir)
		type want struct{ data, xattr string }
		wants := map[string]want{}
		for i := range rapid.IntRange(0, 40).Draw(t, "entries") {
			// Some of these sort before ".".
			name := fmt.Sprint(rapid.SampledFrom([]string{"+", "-", ".", "a", "é"}).Draw(t, "initial"), i, strings.Repeat("n", near(t, 2, 250)))
			var node *erofs.Node
			var w want
			if rapid.Bool().Draw(t, "link") {
				w.data = strings.Repeat("t", near(t, 80, 2000, erofs.MaxTarget))
				node = &erofs.Node{Mode: unix.S_IFLNK | 0o777, Target: w.data}
			} else {
				w.data = strings.Repeat(rapid.SampledFrom([]string{"x", "\x00"}).Draw(t, "filler"), near(t, 1, 4100, 8200, 300_000)) + name
				node = f.newFile(w.data)
			}
			if rapid.Bool().Draw(t, "xattr") {
				w.xattr = strings.Repeat("v", near(t, 71, 4040, 9000))
				node.Xattrs = []erofs.Xattr{{Name: "user.x", Value: w.xattr}}
			}
			f.root.Children[name], wants["/"+name] = node, w
		}
		tree := f.finish()
		if len(tree) != len(wants)+1 {
			t.Fatalf("%d entries, want %d", len(tree), len(wants)+1)
		}
		for name, w := range wants {
			if got := tree[name]; got.Data != w.data || got.Xattrs["user.x"] != w.xattr {
				t.Fatalf("%s has %d bytes and %d of attribute, want %d and %d", name, len(got.Data), len(got.Xattrs["user.x"]), len(w.data), len(w.xattr))
			}
		}
	})
}

func TestLinkCountsAndNumbers(t *testing.T) {
	f := newFixture(t, t.TempDir())
	shared, sub := f.newFile("x"), newDir()
	sub.Children["again"], sub.Children["deeper"] = shared, newDir()
	f.root.Children["first"], f.root.Children["sub"] = shared, sub
	tree := f.finish()
	for name, links := range map[string]int{"/": 3, "/sub": 3, "/sub/deeper": 2, "/first": 2} {
		if got := tree[name]; got.Nlink != links || got.Ino == 0 {
			t.Errorf("%s has %d links and number %d, want %d links", name, got.Nlink, got.Ino, links)
		}
	}
	if tree["/first"].Ino != tree["/sub/again"].Ino {
		t.Error("two names of one file have different inodes")
	}
}

func TestDroppedContentsAreErasedAndZerosTakeNoRoom(t *testing.T) {
	f := newFixture(t, t.TempDir())
	f.newFile("dropped first")
	f.root.Children["kept"] = f.newFile("kept")
	f.newFile(strings.Repeat("dropped between", 200_000))
	sparse := strings.Repeat("\x00", 8<<20) + "end"
	f.root.Children["sparse"] = f.newFile(sparse)
	f.newFile("dropped last")
	if tree := f.finish(); tree["/kept"].Data != "kept" || tree["/sparse"].Data != sparse {
		t.Error("a file that was kept has changed")
	}
	if raw, err := os.ReadFile(f.file.Name()); err != nil || bytes.Contains(raw, []byte("dropped")) {
		t.Errorf("dropped contents can still be read: %v", err)
	}
	var stat syscall.Stat_t
	if err := syscall.Stat(f.file.Name(), &stat); err != nil || stat.Blocks*512 > 1<<20 {
		t.Errorf("it takes %d bytes of disk: %v", stat.Blocks*512, err)
	}
}
