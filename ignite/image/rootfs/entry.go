package rootfs

import (
	"archive/tar"
	"cmp"
	"errors"
	"fmt"
	"math"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/rouse-vm/rouse/ignite/image/erofs"
)

const (
	maxPath = 4096
	// xattrRecord starts the name of a PAX record that holds an extended attribute.
	xattrRecord = "SCHILY.xattr."
)

// entry is a checked member of a layer.
type entry struct {
	path   string      // absolute and clean
	node   *erofs.Node // nil for a whiteout or a hard link
	linkTo string      // absolute and clean
}

func (e entry) dir() string      { return path.Dir(e.path) }
func (e entry) name() string     { return path.Base(e.path) }
func (e entry) hasContent() bool { return e.node != nil && e.node.Type() == unix.S_IFREG }

// clean makes a name absolute. As in a chroot, ".." stops at the root.
func clean(name string) string { return path.Clean("/" + name) }

func parseEntry(h *tar.Header) (entry, error) {
	e := entry{path: clean(h.Name)}
	if len(e.path) > maxPath {
		return e, fmt.Errorf("its path is over the limit of %d bytes", maxPath)
	}
	if e.isWhiteout() {
		return e, checkWhiteout(e)
	}
	if err := checkName(e.name()); err != nil {
		return e, err
	}
	if h.Typeflag == tar.TypeLink {
		e.linkTo = clean(h.Linkname)
		return e, nil
	}
	var err error
	e.node, err = parseNode(h)
	return e, err
}

func checkName(name string) error {
	if len(name) > erofs.MaxName {
		return fmt.Errorf("a name in its path is over the limit of %d bytes", erofs.MaxName)
	}
	return nil
}

var fileTypes = map[byte]uint16{
	tar.TypeReg: unix.S_IFREG, tar.TypeCont: unix.S_IFREG, tar.TypeGNUSparse: unix.S_IFREG,
	tar.TypeDir: unix.S_IFDIR, tar.TypeSymlink: unix.S_IFLNK,
	tar.TypeChar: unix.S_IFCHR, tar.TypeBlock: unix.S_IFBLK, tar.TypeFifo: unix.S_IFIFO,
}

func parseNode(h *tar.Header) (*erofs.Node, error) {
	fileType, ok := fileTypes[h.Typeflag]
	if !ok {
		return nil, fmt.Errorf("its tar type %q is not one that a layer may hold", h.Typeflag)
	}
	if min(h.Uid, h.Gid) < 0 || max(h.Uid, h.Gid) >= math.MaxUint32 {
		return nil, fmt.Errorf("its owner %d:%d is outside 0 to %d", h.Uid, h.Gid, math.MaxUint32-1)
	}
	node := &erofs.Node{Mode: fileType | uint16(h.Mode&0o7777), UID: uint32(h.Uid), GID: uint32(h.Gid), ModTime: h.ModTime}
	switch fileType {
	case unix.S_IFDIR:
		node.Children = map[string]*erofs.Node{}
	case unix.S_IFLNK:
		if h.Linkname == "" || len(h.Linkname) > erofs.MaxTarget {
			return nil, fmt.Errorf("a link's target must have 1 to %d bytes", erofs.MaxTarget)
		}
		node.Mode, node.Target = unix.S_IFLNK|0o777, h.Linkname
	case unix.S_IFCHR, unix.S_IFBLK:
		if min(h.Devmajor, h.Devminor) < 0 || h.Devmajor > erofs.MaxMajor || h.Devminor > erofs.MaxMinor {
			return nil, fmt.Errorf("its device number %d:%d is outside 0:0 to %d:%d", h.Devmajor, h.Devminor, erofs.MaxMajor, erofs.MaxMinor)
		}
		if fileType == unix.S_IFCHR && h.Devmajor == 0 && h.Devminor == 0 {
			return nil, errors.New("character device 0:0 is reserved by overlayfs; a layer deletes a file with a .wh. entry")
		}
		node.Major, node.Minor = uint32(h.Devmajor), uint32(h.Devminor)
	}
	return node, parseXattrs(h, node)
}

func parseXattrs(h *tar.Header, node *erofs.Node) error {
	for key, value := range h.PAXRecords {
		name, ok := strings.CutPrefix(key, xattrRecord)
		x := erofs.Xattr{Name: name, Value: value}
		if !ok || !x.Storable() || steersOverlay(name) {
			continue
		}
		if len(name) > erofs.MaxXattrName || len(value) > erofs.MaxXattrValue {
			return fmt.Errorf("an extended attribute is over the limit of %d bytes of name or %d of value", erofs.MaxXattrName, erofs.MaxXattrValue)
		}
		node.Xattrs = append(node.Xattrs, x)
	}
	if node.XattrBytes() > erofs.MaxXattrBytes {
		return fmt.Errorf("its extended attributes are over the limit of %d bytes", erofs.MaxXattrBytes)
	}
	slices.SortFunc(node.Xattrs, func(a, b erofs.Xattr) int { return cmp.Compare(a.Name, b.Name) })
	return nil
}

// steersOverlay reports whether overlayfs would take the attribute as an order.
// Builders that run on overlayfs leak these into layers, so they are no error.
func steersOverlay(name string) bool {
	return strings.HasPrefix(name, "trusted.overlay.") || strings.HasPrefix(name, "user.overlay.")
}
