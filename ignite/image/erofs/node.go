// Package erofs writes uncompressed EROFS file systems that Linux 6.1 mounts.
//
// File contents go straight to their final place as they arrive, and the inodes
// follow at the end, so a tree can change until then and no byte is copied twice.
// go-erofs, which the tests read with, can write neither that way nor hard links.
package erofs

import (
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// BlockSize is the file system's block size. The file's size is a multiple of it.
const BlockSize = 4096

// What the format, or Linux, can hold.
const (
	MaxName       = 255
	MaxTarget     = 4095
	MaxXattrName  = 255
	MaxXattrValue = 65535
	// MaxXattrBytes bounds XattrBytes for one node.
	MaxXattrBytes = 128 << 10
	MaxMajor      = 1<<12 - 1
	MaxMinor      = 1<<20 - 1
)

// Node is an inode. One that several names lead to is a hard link; a directory
// has just one name. The caller keeps its fields within the limits above.
type Node struct {
	// Mode holds the type and the permissions, as in stat(2).
	Mode     uint16
	UID, GID uint32
	ModTime  time.Time
	Xattrs   []Xattr

	Content      Extent           // of a regular file
	Target       string           // of a symbolic link
	Children     map[string]*Node // of a directory
	Major, Minor uint32           // of a device
}

// Type is one of the S_IF constants.
func (n *Node) Type() uint16 { return n.Mode & unix.S_IFMT }

// IsDir reports whether n is a directory.
func (n *Node) IsDir() bool { return n.Type() == unix.S_IFDIR }

// Extent is where Writer.Append put a file's contents.
type Extent struct {
	block int64
	size  int64
}

func (e Extent) end() int64 { return e.block + blocksFor(e.size) }

func blocksFor(size int64) int64 { return (size + BlockSize - 1) / BlockSize }

// Xattr is an extended attribute.
type Xattr struct{ Name, Value string }

// Storable reports whether Linux has the attribute's namespace.
func (x Xattr) Storable() bool {
	index, _ := x.split()
	return index != 0
}

// split returns the format's number for the namespace, and the rest of the name.
func (x Xattr) split() (index byte, suffix string) {
	switch x.Name {
	case "system.posix_acl_access":
		return 2, ""
	case "system.posix_acl_default":
		return 3, ""
	}
	namespace, suffix, _ := strings.Cut(x.Name, ".")
	switch {
	case suffix == "":
		return 0, ""
	case namespace == "user":
		return 1, suffix
	case namespace == "trusted":
		return 4, suffix
	case namespace == "security":
		return 6, suffix
	}
	return 0, ""
}

// XattrBytes is the room that the node's extended attributes take on disk.
func (n *Node) XattrBytes() int {
	if len(n.Xattrs) == 0 {
		return 0
	}
	size := xattrHeaderSize
	for _, x := range n.Xattrs {
		_, suffix := x.split()
		size += roundUp(xattrEntrySize+len(suffix)+len(x.Value), 4)
	}
	return size
}

func roundUp(n, unit int) int { return (n + unit - 1) / unit * unit }
