package erofs

import (
	"bytes"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

var xattrPrefixes = map[byte]string{1: "user.", 2: "system.posix_acl_access", 3: "system.posix_acl_default", 4: "trusted.", 6: "security."}

// Read returns the tree in a file that Writer made. Unlike io/fs, it takes names that are not UTF-8.
func Read(file *os.File) (*Node, error) {
	table, _, err := readTable(file)
	if err != nil {
		return nil, err
	}
	r := &reader{file: file, table: table, nodes: map[uint64]*Node{}}
	return r.node(firstInode / slotSize)
}

// Open returns the contents that the extent stands for in file.
func (e Extent) Open(file *os.File) *io.SectionReader {
	return io.NewSectionReader(file, e.block*BlockSize, e.size)
}

type reader struct {
	file  *os.File
	table []byte
	// nodes holds what has been read, by number. A directory is nil until it is whole.
	nodes map[uint64]*Node
}

func (r *reader) node(number uint64) (*Node, error) {
	if node, seen := r.nodes[number]; seen && node != nil && !node.IsDir() {
		return node, nil
	} else if seen || number >= uint64(len(r.table)/slotSize) || len(r.table[number*slotSize:]) < inodeSize {
		return nil, errForeign
	}
	r.nodes[number] = nil
	b := r.table[number*slotSize:]
	node := &Node{
		Mode: le.Uint16(b[4:]), UID: le.Uint32(b[24:]), GID: le.Uint32(b[28:]),
		ModTime: time.Unix(int64(le.Uint64(b[32:])), int64(le.Uint32(b[40:]))),
	}
	inline, err := node.readXattrs(b[inodeSize:], int(le.Uint16(b[2:])))
	if err != nil {
		return nil, err
	}
	location := le.Uint32(b[16:])
	data := Extent{block: int64(location), size: int64(le.Uint64(b[8:]))}
	switch node.Type() {
	case unix.S_IFREG:
		node.Content = data
	case unix.S_IFCHR, unix.S_IFBLK:
		node.Major, node.Minor = location>>8&MaxMajor, location&0xff|location>>12&^0xff
	case unix.S_IFDIR, unix.S_IFLNK:
		source := data.Open(r.file)
		if le.Uint16(b)&formatInline != 0 {
			source = io.NewSectionReader(bytes.NewReader(inline), 0, data.size)
		}
		err = r.readBody(node, source)
	}
	r.nodes[number] = node
	return node, err
}

// readXattrs returns what follows the attributes.
func (n *Node) readXattrs(b []byte, count int) ([]byte, error) {
	if count == 0 {
		return b, nil
	}
	size := xattrHeaderSize + 4*(count-1)
	if size > len(b) {
		return nil, errForeign
	}
	for entries := b[xattrHeaderSize:size]; len(entries) > 0; {
		nameEnd := xattrEntrySize + int(entries[0])
		end := nameEnd + int(le.Uint16(entries[2:]))
		if end > len(entries) {
			return nil, errForeign
		}
		n.Xattrs = append(n.Xattrs, Xattr{xattrPrefixes[entries[1]] + string(entries[xattrEntrySize:nameEnd]), string(entries[nameEnd:end])})
		entries = entries[roundUp(end, 4):]
	}
	return b[size:], nil
}

func (r *reader) readBody(node *Node, source io.Reader) error {
	body, err := io.ReadAll(source)
	if err != nil || !node.IsDir() {
		node.Target = string(body)
		return err
	}
	node.Children = map[string]*Node{}
	for ; len(body) > 0 && err == nil; body = body[min(len(body), BlockSize):] {
		err = r.readEntries(node, bytes.TrimRight(body[:min(len(body), BlockSize)], "\x00"))
	}
	return err
}

// readEntries takes one block of a directory, without its padding.
func (r *reader) readEntries(dir *Node, block []byte) (err error) {
	if len(block) < direntSize {
		return errForeign
	}
	names := int(le.Uint16(block[8:]))
	if names > len(block) {
		return errForeign
	}
	for at := 0; at+direntSize <= names && err == nil; at += direntSize {
		start, end := int(le.Uint16(block[at+8:])), len(block)
		if at+2*direntSize <= names {
			end = int(le.Uint16(block[at+direntSize+8:]))
		}
		if start >= end || end > len(block) {
			return errForeign
		}
		if name := string(block[start:end]); name != "." && name != ".." {
			dir.Children[name], err = r.node(le.Uint64(block[at:]))
		}
	}
	return err
}
