package tree

import (
	"archive/tar"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// An export of changes is a tar with names from the root. A folder without a record is
// merged with the one that is there.
const (
	changesVersion = "changes 1"
	// goneRecord marks a name to remove, and newRecord one that replaces what is there.
	goneRecord = "ROUSE.gone"
	newRecord  = "ROUSE.new"
)

// opaqueMarks are the attributes with which an overlay says that a folder shows nothing,
// or something else, of the lower folder of its name.
var opaqueMarks = []string{"trusted.overlay.opaque", "trusted.overlay.redirect", "user.overlay.opaque"}

// ExportChanges writes, for Import into another overlay on the same lower layer, how the
// overlay at root differs from that. upper is its upper layer, which says only where to
// look, so the two kernels need not mark theirs alike. It keeps what Export keeps.
func ExportChanges(w io.Writer, root, upper string) error {
	info, err := os.Stat(root)
	if err != nil {
		return err
	}
	p := newPacker(w, true)
	err = p.tar.WriteHeader(&tar.Header{Typeflag: tar.TypeXGlobalHeader, PAXRecords: map[string]string{versionRecord: changesVersion}})
	if err == nil {
		err = p.addMerged(root, upper, ".", info)
	}
	if err != nil {
		return err
	}
	return p.close()
}

func (p *packer) addMerged(path, upper, name string, info fs.FileInfo) error {
	header, err := p.describe(path, name, info, nil)
	if err == nil {
		err = p.tar.WriteHeader(header)
	}
	if err != nil {
		return at(path, err)
	}
	children, err := os.ReadDir(upper)
	if err != nil {
		return at(path, err)
	}
	for _, child := range children {
		base := child.Name()
		if err := p.addChange(filepath.Join(path, base), upper+"/"+base, name+"/"+base, statOf(info).Dev); err != nil {
			return err
		}
	}
	return nil
}

func (p *packer) addChange(path, upper, name string, device uint64) error {
	info, err := os.Lstat(path)
	switch {
	case os.IsNotExist(err) || err == nil && info.Mode().Type() == fs.ModeSocket:
		return p.tar.WriteHeader(&tar.Header{Name: name, Typeflag: tar.TypeReg, PAXRecords: map[string]string{goneRecord: "1"}})
	case err != nil:
		return at(path, err)
	case isMount(info, device):
		return nil
	case info.IsDir() && !isOpaque(upper):
		return p.addMerged(path, upper, name, info)
	default:
		return p.add(path, name, info, map[string]string{newRecord: "1"})
	}
}

func isOpaque(dir string) bool {
	for _, mark := range opaqueMarks {
		if _, err := unix.Lgetxattr(dir, mark, nil); err == nil {
			return true
		}
	}
	return false
}

// applyChange takes an entry of an export of changes.
func (u *unpacker) applyChange(header *tar.Header) error {
	gone := header.PAXRecords[goneRecord] != ""
	if gone || header.PAXRecords[newRecord] != "" {
		name, err := localName(header.Name)
		if err != nil {
			return err
		}
		path := filepath.Join(u.dir, name)
		parent, err := os.Stat(filepath.Dir(path))
		if err == nil {
			err = removeUnmounted(path, statOf(parent).Dev)
		}
		if err != nil || gone {
			return at(path, err)
		}
	}
	return u.place(header)
}
