package erofs

import (
	"cmp"
	"slices"

	"golang.org/x/sys/unix"
)

// inode is a Node with its place in the file system.
type inode struct {
	*Node
	number  uint64
	links   uint32
	entries []dirent
	data    Extent
	inline  bool // the data follows the inode, which saves the guest a read
}

type dirent struct {
	name  string
	inode *inode
}

// collect lists the inodes breadth first, so that siblings share blocks and the
// root, whose number must fit 16 bits, is the first.
func collect(root *Node) []*inode {
	top := &inode{Node: root, links: 1}
	top.entries = []dirent{{"..", top}}
	inodes := []*inode{top}
	known := map[*Node]*inode{}
	for i := 0; i < len(inodes); i++ {
		dir := inodes[i]
		if !dir.IsDir() {
			continue
		}
		dir.links++
		dir.entries = append(dir.entries, dirent{".", dir})
		for name := range dir.Children {
			dir.entries = append(dir.entries, dirent{name: name})
		}
		// The kernel bisects, so "." and ".." are in order too.
		slices.SortFunc(dir.entries, func(a, b dirent) int { return cmp.Compare(a.name, b.name) })
		for j, entry := range dir.entries {
			if entry.inode != nil {
				continue
			}
			node := dir.Children[entry.name]
			child := known[node]
			if child == nil {
				child = &inode{Node: node, data: node.Content}
				known[node] = child
				inodes = append(inodes, child)
			}
			child.links++
			if child.IsDir() {
				child.entries = []dirent{{"..", dir}}
				dir.links++
			}
			dir.entries[j].inode = child
		}
	}
	return inodes
}

// body is the data of a directory or a symbolic link.
func (in *inode) body() []byte {
	switch in.Type() {
	case unix.S_IFDIR:
		return encodeDirectory(in.entries)
	case unix.S_IFLNK:
		return []byte(in.Target)
	}
	return nil
}

// firstInode is where the root is in the inode table. C libraries skip directory entries numbered 0.
const firstInode = inodeSize

// number gives each inode its place in the inode table.
func number(inodes []*inode) {
	offset := firstInode
	for _, in := range inodes {
		size := inodeSize + in.XattrBytes()
		if body := len(in.body()); body > 0 && size+body <= BlockSize {
			in.inline, in.data = true, Extent{size: int64(body)}
			size += body
		}
		// Inline data must not cross the end of a block.
		if offset%BlockSize+size > BlockSize {
			offset = roundUp(offset, BlockSize)
		}
		in.number = uint64(offset / slotSize)
		offset = roundUp(offset+size, slotSize)
	}
}
