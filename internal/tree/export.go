package tree

import (
	"archive/tar"
	"cmp"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

// An export is a tar that starts with a global header, which holds versionRecord.
// Its top entries are named 0, 1, and so on, and each has a record with its path.
// So one table of hard links serves all paths, wherever each of them lands.
const (
	versionRecord = "ROUSE.version"
	exportVersion = "1"
	// keptRecord marks a path that replaces what is there.
	keptRecord = "ROUSE.kept"
	// parentRecord marks a folder above one, to be made only if it is missing.
	parentRecord = "ROUSE.parent"
)

// kept is a path as it was asked for, and where its links lead.
type kept struct{ path, actual string }

// Export writes absolute paths, and all below them, for Import. It keeps owners,
// modes, times, extended attributes, hard links, holes, devices and FIFOs.
//
// A path that is a symbolic link stands for what it leads to. Paths that are
// missing or lie in one of the folders of except are skipped, and so is what is
// mounted below a path.
func Export(w io.Writer, paths, except []string) error {
	list, err := selectPaths(paths, except)
	if err != nil {
		return err
	}
	p := newPacker(w, true)
	err = p.tar.WriteHeader(&tar.Header{Typeflag: tar.TypeXGlobalHeader, PAXRecords: map[string]string{versionRecord: exportVersion}})
	if err != nil {
		return err
	}
	tops := 0
	for _, k := range list {
		for i := 1; i <= len(k.path); i++ {
			if i < len(k.path) && k.path[i] != '/' {
				continue
			}
			if err := p.addTop(k.path[:i], strconv.Itoa(tops), i == len(k.path)); err != nil {
				return err
			}
			tops++
		}
	}
	return p.close()
}

// selectPaths leaves out each path whose files another one brings along.
func selectPaths(paths, except []string) ([]kept, error) {
	var found []kept
	for _, path := range paths {
		if !filepath.IsAbs(path) {
			return nil, refusef("%q is not an absolute path", path)
		}
		path = filepath.Clean(path)
		actual, err := realPath(path)
		if err != nil {
			return nil, err
		}
		if actual == "/" {
			return nil, refusef("%s is the whole file system, which would leave nothing of the new image", path)
		}
		info, err := os.Lstat(actual)
		if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
			continue
		} else if err != nil {
			return nil, at(path, err)
		}
		if info.Mode().Type() != fs.ModeSocket && !slices.ContainsFunc(except, func(dir string) bool { return within(actual, dir) }) {
			found = append(found, kept{path, actual})
		}
	}
	var list []kept
	for _, k := range found {
		covered := slices.ContainsFunc(found, func(other kept) bool {
			if k.actual != other.actual {
				return within(k.actual, other.actual)
			}
			// Of two names for the same files, the one that is no link wins.
			return k.path != k.actual && other.path == other.actual
		})
		if !covered && !slices.ContainsFunc(list, func(other kept) bool { return other.actual == k.actual }) {
			list = append(list, k)
		}
	}
	slices.SortFunc(list, func(a, b kept) int { return strings.Compare(a.path, b.path) })
	return list, nil
}

func (p *packer) addTop(path, name string, isKept bool) error {
	actual, err := realPath(path)
	if err != nil {
		return err
	}
	info, err := os.Lstat(actual)
	if err != nil {
		return at(path, err)
	}
	if isKept {
		return p.add(actual, name, info, map[string]string{keptRecord: path})
	}
	header, err := p.describe(actual, name, info, map[string]string{parentRecord: path})
	if err != nil {
		return at(path, err)
	}
	return p.tar.WriteHeader(header)
}

// Import puts each path of an export in place of what is there, or of what a
// symbolic link there leads to. It takes the paths to lie below the folder root,
// trusts the export with that folder, and does not sync.
func Import(r io.Reader, root string) error {
	u, err := newUnpacker(r, root, nil)
	if err != nil {
		return err
	}
	u.whole = true
	in := importer{unpacker: u}
	return u.run(in.handle)
}

type importer struct {
	*unpacker
	// version is that of the export, once its first header is read.
	version string
	// tops holds where each top entry lies, from the root.
	tops []string
	// replaced holds the paths that have been cleared.
	replaced []string
}

func (in *importer) handle(header *tar.Header) (err error) {
	switch in.version {
	case "":
		if in.version = header.PAXRecords[versionRecord]; in.version != exportVersion && in.version != changesVersion {
			return refusef("the export has the version %q, and this agent reads only %s", in.version, exportVersion)
		}
		return nil
	case changesVersion:
		return in.applyChange(header)
	}
	if path := cmp.Or(header.PAXRecords[keptRecord], header.PAXRecords[parentRecord]); path != "" {
		if err := in.begin(path, header.PAXRecords[keptRecord] != ""); err != nil {
			return err
		}
	}
	if header.Name, err = in.locate(header.Name); err != nil {
		return err
	}
	if header.Typeflag == tar.TypeLink {
		if header.Linkname, err = in.locate(header.Linkname); err != nil {
			return err
		}
	}
	return in.place(header)
}

func (in *importer) begin(path string, isKept bool) error {
	actual, err := realPath(filepath.Join(in.dir, path))
	if err != nil {
		return err
	}
	if !within(actual, in.dir) || isKept && actual == in.dir {
		return refusef("%s leads to %s, which cannot be replaced", path, actual)
	}
	in.tops = append(in.tops, "./"+strings.TrimPrefix(actual, in.dir))
	// The new image's links can make two paths overlap, and both must survive.
	if !isKept || slices.ContainsFunc(in.replaced, func(other string) bool { return within(actual, other) || within(other, actual) }) {
		return nil
	}
	in.replaced = append(in.replaced, actual)
	parent, err := os.Stat(filepath.Dir(actual))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return at(path, err)
	}
	return removeUnmounted(actual, statOf(parent).Dev)
}

func (in *importer) locate(name string) (string, error) {
	top, rest, _ := strings.Cut(name, "/")
	i, err := strconv.Atoi(top)
	if err != nil || i < 0 || i >= len(in.tops) {
		return "", refusef("the export's entry %q belongs to no path", name)
	}
	return in.tops[i] + "/" + rest, nil
}

// removeUnmounted is os.RemoveAll, but spares mounts and the folders above them.
func removeUnmounted(path string, device uint64) error {
	info, err := os.Lstat(path)
	if errors.Is(err, fs.ErrNotExist) || err == nil && isMount(info, device) {
		return nil
	} else if err != nil {
		return err
	}
	if info.IsDir() {
		children, err := os.ReadDir(path)
		if err != nil {
			return err
		}
		for _, child := range children {
			if err := removeUnmounted(path+"/"+child.Name(), device); err != nil {
				return err
			}
		}
	}
	if err := os.Remove(path); !errors.Is(err, syscall.ENOTEMPTY) {
		return err
	}
	return nil
}
