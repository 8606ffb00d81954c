package rootfs_test

import (
	"archive/tar"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	it "github.com/rouse-vm/rouse/ignite/image/imagetest"
	"github.com/rouse-vm/rouse/ignite/image/rootfs"
)

// model is a file system as a flat table of paths. Hard links share an entry.
type model map[string]*it.Entry

func (m model) removeBelow(dir string) {
	maps.DeleteFunc(m, func(name string, _ *it.Entry) bool {
		return name != "/" && strings.HasPrefix(name, strings.TrimSuffix(dir, "/")+"/")
	})
}

// follow returns the directory that name leads to from dir, or "".
func (m model) follow(dir, name string, create bool, hops *int) string {
	if path.IsAbs(name) {
		dir = "/"
	}
	for part := range strings.SplitSeq(name, "/") {
		next := path.Join(dir, part)
		if m[next] == nil && create {
			m[next] = new(it.Dir(""))
		}
		switch e := m[next]; {
		case e == nil || e.Typeflag == tar.TypeReg:
			return ""
		case e.Typeflag == tar.TypeSymlink:
			if *hops++; *hops > 40 {
				return ""
			}
			if next = m.follow(dir, e.Linkname, create, hops); next == "" {
				return ""
			}
		}
		dir = next
	}
	return dir
}

func (m model) real(name string, create bool) string {
	if dir := m.follow("/", path.Dir(name), create, new(0)); dir != "" {
		return path.Join(dir, path.Base(name))
	}
	return ""
}

// add reports whether the entry is valid.
func (m model) add(entry it.Entry) bool {
	e := &entry
	if e.Typeflag == tar.TypeLink {
		if e = m[m.real(e.Linkname, false)]; e == nil || e.Typeflag == tar.TypeDir {
			return false
		}
	}
	name := m.real(entry.Name, true)
	if name == "" {
		return false
	}
	if e.Typeflag != tar.TypeDir {
		m.removeBelow(name)
	}
	m[name] = e
	return true
}

func drawPath(t *rapid.T, parts ...string) string {
	return strings.Join(rapid.SliceOfN(rapid.SampledFrom(parts), 1, 3).Draw(t, "path"), "/")
}

// drawWhiteouts draws them only for real directories; those through links have examples of their own.
func drawWhiteouts(t *rapid.T, m model) []it.Entry {
	var whiteouts []it.Entry
	names := slices.Sorted(maps.Keys(m))
	lower := maps.Clone(m)
	for _, name := range rapid.SliceOfN(rapid.SampledFrom(names), 0, 2).Draw(t, "hidden") {
		m.removeBelow(name)
		if name == "/" || lower[name].Typeflag == tar.TypeDir && rapid.Bool().Draw(t, "opaque") {
			whiteouts = append(whiteouts, it.File(path.Join(name, ".wh..wh..opq"), ""))
		} else {
			delete(m, name)
			whiteouts = append(whiteouts, it.File(path.Join(path.Dir(name), ".wh."+path.Base(name)), ""))
		}
	}
	return whiteouts
}

func drawEntry(t *rapid.T, m model, serial int) it.Entry {
	name := "/" + drawPath(t, "a", "b", "c")
	return rapid.SampledFrom([]it.Entry{
		it.File(name, fmt.Sprint(serial)),
		it.Dir(name).WithMode(0o700),
		it.Symlink(name, rapid.SampledFrom([]string{"", "/"}).Draw(t, "start")+drawPath(t, "a", "b", "c", "..")).WithMode(0o777),
		it.Hardlink(name, rapid.SampledFrom(slices.Sorted(maps.Keys(m))).Draw(t, "target")),
	}).Draw(t, "entry").WithOwner(serial, 0)
}

func TestRandomLayersAgreeWithAModel(t *testing.T) {
	dir := t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		m := model{"/": new(it.Dir(""))}
		var tars [][]byte
		serial := 0
		for range rapid.IntRange(1, 5).Draw(t, "layers") {
			whiteouts := drawWhiteouts(t, m)
			var entries []it.Entry
			for range rapid.IntRange(0, 12).Draw(t, "entries") {
				serial++
				entry, next := drawEntry(t, m, serial), maps.Clone(m)
				if next.add(entry) {
					m, entries = next, append(entries, entry)
				} else if _, err := buildTars(t.Context(), dir, rootfs.DefaultLimits(), append(tars, it.Tar(slices.Concat(whiteouts, entries, layer{entry})...))...); err == nil {
					t.Fatalf("%+v was accepted", entry)
				}
			}
			for _, whiteout := range whiteouts {
				entries = slices.Insert(entries, rapid.IntRange(0, len(entries)).Draw(t, "place"), whiteout)
			}
			tars = append(tars, it.Tar(entries...))
		}

		tree, err := buildTars(t.Context(), dir, rootfs.DefaultLimits(), tars...)
		if err != nil {
			t.Fatal(err)
		}
		if diff := cmp.Diff(m.describe(), describe(tree)); diff != "" {
			t.Fatal(diff)
		}
	})
}

type description struct {
	Mode         fs.FileMode
	Owner, Links int
	Data         string
}

func (m model) describe() map[string]description {
	links := map[*it.Entry]int{}
	for name, e := range m {
		links[e]++
		if e.Typeflag == tar.TypeDir {
			links[e]++
			if name != "/" {
				links[m[path.Dir(name)]]++
			}
		}
	}
	all := map[string]description{}
	for name, e := range m {
		all[name] = description{e.FileInfo().Mode(), e.Uid, links[e], e.Body + e.Linkname}
	}
	return all
}

func describe(tree map[string]it.Inode) map[string]description {
	all := map[string]description{}
	for name, n := range tree {
		all[name] = description{n.Mode, int(n.UID), n.Nlink, n.Data}
	}
	return all
}
