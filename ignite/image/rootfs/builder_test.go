package rootfs_test

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"

	"github.com/rouse-vm/rouse/api"
	it "github.com/rouse-vm/rouse/ignite/image/imagetest"
	"github.com/rouse-vm/rouse/ignite/image/rootfs"
)

type layer = []it.Entry

func buildTars(ctx context.Context, dir string, limits rootfs.Limits, tars ...[]byte) (map[string]it.Inode, error) {
	file, err := os.Create(filepath.Join(dir, "fs"))
	if err != nil {
		return nil, err
	}
	defer file.Close()
	builder := rootfs.NewBuilder(file, limits)
	for _, data := range tars {
		if err := builder.Apply(ctx, bytes.NewReader(data)); err != nil {
			return nil, err
		}
	}
	if err := builder.Finish(); err != nil {
		return nil, err
	}
	tree, err := it.ReadTree(file)
	if err != nil {
		panic(fmt.Sprint("the file system that was built cannot be read: ", err))
	}
	return tree, nil
}

func build(t *testing.T, layers ...layer) map[string]it.Inode {
	t.Helper()
	var tars [][]byte
	for _, l := range layers {
		tars = append(tars, it.Tar(l...))
	}
	tree, err := buildTars(t.Context(), t.TempDir(), rootfs.DefaultLimits(), tars...)
	if err != nil {
		t.Fatal(err)
	}
	return tree
}

// outline writes a tree as "dir/ dir/file=contents link->target".
func outline(tree map[string]it.Inode) string {
	marks := map[fs.FileMode]string{fs.ModeDir: "/", fs.ModeSymlink: "->", 0: "="}
	var words []string
	for _, name := range slices.Sorted(maps.Keys(tree))[1:] {
		words = append(words, name[1:]+marks[tree[name].Mode.Type()]+tree[name].Data)
	}
	return strings.Join(words, " ")
}

func TestLayersGiveTheTreeOfTheSpecification(t *testing.T) {
	file, dir, symlink, hardlink := it.File, it.Dir, it.Symlink, it.Hardlink
	mark := func(name string) it.Entry { return file(name, "") }
	mergedUsr := layer{file("usr/lib/a", "1"), symlink("lib", "usr/lib")}
	for name, test := range map[string]struct {
		layers []layer
		want   string
	}{
		"no layers":              {nil, ""},
		"deleted and added anew": {[]layer{{file("d/a", "1")}, {mark(".wh.d")}, {file("d/b", "2")}}, "d/ d/b=2"},
		"a whiteout spares its own layer": {
			[]layer{{file("a", "1"), file("d/x", "1")}, {file("a", "2"), file("d/y", "2"), mark(".wh.a"), mark(".wh.d")}}, "a=2 d/ d/y=2"},
		"an opaque marker that comes last": {
			[]layer{{file("d/s/old", "1"), file("e", "1")}, {file("d/s/new", "2"), mark("d/.wh..wh..opq")}}, "d/ d/s/ d/s/new=2 e=1"},
		"an opaque root":                 {[]layer{{file("a", "1")}, {mark(".wh..wh..opq"), file("b", "2")}}, "b=2"},
		"a whiteout of nothing":          {[]layer{{file("a", "1")}, {mark("x/.wh.y"), mark("a/.wh.b")}}, "a=1"},
		"records of AUFS":                {[]layer{{dir(".wh..wh.plnk"), file(".wh..wh.plnk/1.2", "x"), mark(".wh..wh.aufs")}}, ""},
		"a whiteout through a link":      {[]layer{mergedUsr, {mark("lib/.wh.a")}}, "lib->usr/lib usr/ usr/lib/"},
		"a whiteout of a link":           {[]layer{mergedUsr, {mark("lib/.wh.a"), mark(".wh.lib")}}, "usr/ usr/lib/ usr/lib/a=1"},
		"an opaque directory for a link": {[]layer{mergedUsr, {dir("lib"), mark("lib/.wh..wh..opq")}}, "lib/ usr/ usr/lib/ usr/lib/a=1"},
		"a link for a directory": {
			[]layer{{file("lib/a", "1")}, append(slices.Clone(mergedUsr), mark("lib/.wh.a"))}, "lib->usr/lib usr/ usr/lib/ usr/lib/a=1"},
		"a file for a directory and back": {[]layer{{file("a/x", "1")}, {file("a", "2")}, {dir("a")}}, "a/"},
		"a file for a link":               {[]layer{{file("t", "1"), symlink("l", "t")}, {file("l", "2")}}, "l=2 t=1"},
		"links stay inside": {
			[]layer{{symlink("abs", "/etc"), symlink("up", "../../..")}, {file("abs/passwd", "1"), file("up/x", "2")}},
			"abs->/etc etc/ etc/passwd=1 up->../../.. x=2"},
		"dot-dot after a link": {
			[]layer{{dir("a/b"), symlink("l", "a/b"), symlink("m", "l/.."), file("m/x", "1")}}, "a/ a/b/ a/x=1 l->a/b m->l/.."},
		"names stay inside": {[]layer{{file("../../a", "1"), file("/b", "2"), file(".//c", "3"), hardlink("d", "../a")}}, "a=1 b=2 c=3 d=1"},
		"a hard link keeps its old file": {
			[]layer{{file("a", "1")}, {hardlink("b", "a"), hardlink("c", "b")}, {file("a", "2"), mark(".wh.b")}}, "a=2 c=1"},
		"a hard link to itself or a link": {[]layer{{file("a", "1"), hardlink("a", "a"), symlink("l", "a"), hardlink("m", "l")}}, "a=1 l->a m->a"},
		"a global header":                 {[]layer{{{Header: tar.Header{Typeflag: tar.TypeXGlobalHeader, PAXRecords: map[string]string{"comment": "x"}}}}}, ""},
	} {
		t.Run(name, func(t *testing.T) {
			if got := outline(build(t, test.layers...)); got != test.want {
				t.Errorf("got  %s\nwant %s", got, test.want)
			}
		})
	}
}

func TestAttributesAreKept(t *testing.T) {
	program := it.File("d/program", "x").WithMode(0o6755).WithOwner(70_000, 4_000_000_000).
		WithXattr("security.capability", "\x01\x00\x00\x02").WithXattr("user.note", "n").WithXattr("trusted.t", "t").
		WithXattr("system.posix_acl_access", "acl").WithXattr("com.apple.provenance", "not of Linux")
	program.ModTime, program.Format = time.Unix(1_700_000_000, 123_456_789), tar.FormatPAX
	tree := build(t,
		layer{it.Dir("d").WithMode(0o700).WithXattr("user.old", "1"), program, it.Dir("kept").WithMode(0o711)},
		layer{
			it.Dir("./").WithMode(0o750), it.Dir("d").WithMode(0o1777).WithOwner(1, 2), it.Hardlink("link", "d/program"), it.File("kept/implied/f", ""),
			it.Special("char", tar.TypeChar, 10, 300), it.Special("block", tar.TypeBlock, 259, 1), it.Special("fifo", tar.TypeFifo, 0, 0),
		})
	for name, want := range map[string]string{
		"/":             "drwxr-x--- 0:0 0",
		"/d":            "dtrwxrwxrwx 1:2 0",
		"/d/program":    "ugrwxr-xr-x 70000:4000000000 0",
		"/kept":         "drwx--x--x 0:0 0",
		"/kept/implied": "drwxr-xr-x 0:0 0",
		"/char":         fmt.Sprint("Dcrw------- 0:0 ", unix.Mkdev(10, 300)),
		"/block":        fmt.Sprint("Drw------- 0:0 ", unix.Mkdev(259, 1)),
		"/fifo":         "prw------- 0:0 0",
	} {
		if n := tree[name]; fmt.Sprintf("%v %d:%d %d", n.Mode, n.UID, n.GID, n.Rdev) != want {
			t.Errorf("%s is %+v, want %s", name, n, want)
		}
	}
	got := tree["/link"]
	if got.Mtime != 1_700_000_000 || got.MtimeNs != 123_456_789 || got.Nlink != 2 || len(tree["/d"].Xattrs) != 0 {
		t.Errorf("got %+v in %+v", got, tree["/d"])
	}
	// The last name's dot is the reader's mistake: on disk it is just a number.
	want := map[string]string{"security.capability": "\x01\x00\x00\x02", "user.note": "n", "trusted.t": "t", "system.posix_acl_access.": "acl"}
	if diff := cmp.Diff(want, got.Xattrs); diff != "" {
		t.Error(diff)
	}
}

func TestALayerCannotSteerOverlayfs(t *testing.T) {
	tree := build(t, layer{it.Dir("d").WithXattr("trusted.overlay.redirect", "/etc").WithXattr("user.overlay.opaque", "y").WithXattr("user.overlayed", "1")})
	if diff := cmp.Diff(map[string]string{"user.overlayed": "1"}, tree["/d"].Xattrs); diff != "" {
		t.Error(diff)
	}
}

func TestSparseFilesOfGNUTar(t *testing.T) {
	content := strings.Repeat("\x00", 1<<20) + "middle" + strings.Repeat("\x00", 1<<20)
	source := it.Save(t, "holes", nil)
	file, err := os.OpenFile(source, os.O_WRONLY, 0)
	if err != nil {
		t.Fatal(err)
	}
	_, err = file.WriteAt([]byte("middle"), 1<<20)
	if err := errors.Join(err, file.Truncate(int64(len(content))), file.Close()); err != nil {
		t.Fatal(err)
	}
	for _, format := range []string{"gnu", "pax"} {
		data, err := exec.CommandContext(t.Context(), "tar", "-cS", "--format", format, "-C", filepath.Dir(source), "holes").Output()
		if err != nil || len(data) > 1<<20 {
			t.Fatalf("tar wrote %d bytes: %v", len(data), err)
		}
		if tree, err := buildTars(t.Context(), t.TempDir(), rootfs.DefaultLimits(), data); err != nil || tree["/holes"].Data != content {
			t.Errorf("%s: got %d bytes, %v", format, len(tree["/holes"].Data), err)
		}
	}
}

func TestBadEntriesAreRefusedByName(t *testing.T) {
	long := strings.Repeat("n", 256)
	value := strings.Repeat("v", 60_000)
	for want, entries := range map[string]layer{
		`hard link to "/missing"`:    {it.Hardlink("bad", "missing")},
		`hard link to "/d"`:          {it.Dir("d"), it.Hardlink("bad", "d")},
		`"f" in its path is not a`:   {it.File("f", ""), it.File("f/bad", "")},
		"more than 40 symbolic":      {it.Symlink("l", "l"), it.File("l/bad", "")},
		"root must be a directory":   {it.Symlink("bad/..", "x")},
		"only a whiteout may have":   {it.Symlink("l", ".wh.x"), it.File("l/bad", "")},
		"names no file":              {it.File("bad/.wh...", "")},
		"reserved by overlayfs":      {it.Special("bad", tar.TypeChar, 0, 0)},
		"device number 4096:0":       {it.Special("bad", tar.TypeBlock, 4096, 0)},
		"owner 4294967296:0":         {it.File("bad", "").WithOwner(1<<32, 0)},
		"tar type 'V'":               {it.Special("bad", 'V', 0, 0)},
		"1 to 4095 bytes":            {it.Symlink("bad", "")},
		"a name in its path is over": {it.File("bad"+long, "")},
		"limit of 255 bytes":         {it.File("bad"+long+"/f", "")},
		"limit of 4096 bytes":        {it.File(strings.Repeat("bad/", 1025)+"f", "")},
		"65535 of value":             {it.File("bad", "").WithXattr("user.x", value+value)},
		"limit of 131072 bytes":      {it.File("bad", "").WithXattr("user.a", value).WithXattr("user.b", value).WithXattr("user.c", value)},
	} {
		_, err := buildTars(t.Context(), t.TempDir(), rootfs.DefaultLimits(), it.Tar(entries...))
		if err == nil || !strings.Contains(err.Error(), want) || !strings.HasPrefix(err.Error(), `entry "`) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

var smallLimits = rootfs.Limits{Content: 1 << 16, Entries: 20, Metadata: 1000, Depth: 4}

func TestLimitsHoldAcrossLayers(t *testing.T) {
	for want, entries := range map[string]layer{
		"files are over the limit of 64KiB": {it.File("f", strings.Repeat("x", 40_000))},
		"limit of 20 entries":               {it.File("a/a/a/f", ""), it.File("b/b/b/f", ""), it.File("c/c/c/f", ""), it.File(".wh..wh..opq", "")},
		"paths and attributes are over":     {it.File("f", "").WithXattr("user.x", strings.Repeat("x", 600))},
		"deeper than the limit of 4":        {it.File("l/a/b/f", ""), it.Symlink("l", "x/y/z")},
	} {
		data := it.Tar(entries...)
		if _, err := buildTars(t.Context(), t.TempDir(), smallLimits, data); err != nil {
			t.Errorf("one layer is within the limits, but: %v", err)
		}
		_, err := buildTars(t.Context(), t.TempDir(), smallLimits, data, data)
		if api.CodeOf(err) != api.CodeTooLarge || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func FuzzApply(f *testing.F) {
	f.Add(it.Tar(it.File("d/f", "x").WithXattr("user.a", "b"), it.Symlink("l", "d")), it.Tar(it.File("l/.wh.f", ""), it.Hardlink("h", "l")))
	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, lower, upper []byte) {
		tree, _ := buildTars(t.Context(), dir, smallLimits, lower, upper)
		for name := range tree {
			if strings.Contains(name, "/.wh.") {
				t.Errorf("%q is in the tree", name)
			}
		}
	})
}
