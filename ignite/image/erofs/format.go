package erofs

import (
	"encoding/binary"

	"golang.org/x/sys/unix"
)

// The on-disk format, as in the kernel's fs/erofs/erofs_fs.h. No optional
// feature is used, and every inode has the extended form.
const (
	superblockOffset = 1024
	magic            = 0xe0f5e1e2
	blockBits        = 12

	slotSize        = 32 // an inode's number is its offset in slots
	inodeSize       = 64
	direntSize      = 12
	xattrHeaderSize = 12
	xattrEntrySize  = 4

	formatExtended = 1
	formatInline   = 2 << 1
)

var le = binary.LittleEndian

func encodeSuperblock(root *inode, inodes int, metaBlock, blocks int64) []byte {
	b := make([]byte, 128)
	le.PutUint32(b[0:], magic)
	b[12] = blockBits
	le.PutUint16(b[14:], uint16(root.number))
	le.PutUint64(b[16:], uint64(inodes))
	le.PutUint32(b[36:], uint32(blocks))
	le.PutUint32(b[40:], uint32(metaBlock))
	return b
}

// encodeInode returns an inode, its extended attributes and its inline data.
func encodeInode(in *inode, serial int) []byte {
	format, xattrCount, location := uint16(formatExtended), 0, uint32(in.data.block)
	if in.inline {
		format |= formatInline
	}
	if size := in.XattrBytes(); size > 0 {
		xattrCount = (size-xattrHeaderSize)/4 + 1
	}
	if in.Type() == unix.S_IFCHR || in.Type() == unix.S_IFBLK {
		location = in.Minor&0xff | in.Major<<8 | in.Minor&^0xff<<12
	}

	b := make([]byte, inodeSize)
	le.PutUint16(b[0:], format)
	le.PutUint16(b[2:], uint16(xattrCount))
	le.PutUint16(b[4:], in.Mode)
	le.PutUint64(b[8:], uint64(in.data.size))
	le.PutUint32(b[16:], location)
	le.PutUint32(b[20:], uint32(serial))
	le.PutUint32(b[24:], in.UID)
	le.PutUint32(b[28:], in.GID)
	le.PutUint64(b[32:], uint64(in.ModTime.Unix()))
	le.PutUint32(b[40:], uint32(in.ModTime.Nanosecond()))
	le.PutUint32(b[44:], in.links)

	if xattrCount > 0 {
		b = append(b, zeros[:xattrHeaderSize]...)
	}
	for _, x := range in.Xattrs {
		index, suffix := x.split()
		b = le.AppendUint16(append(b, byte(len(suffix)), index), uint16(len(x.Value)))
		b = pad(append(append(b, suffix...), x.Value...), 4)
	}
	if in.inline {
		b = append(b, in.body()...)
	}
	return b
}

// encodeDirectory packs sorted entries into blocks, each holding its fixed-size
// records and then their names. The last block is not padded.
func encodeDirectory(entries []dirent) []byte {
	var b []byte
	for len(entries) > 0 {
		count, used := 0, 0
		for count < len(entries) && used+direntSize+len(entries[count].name) <= BlockSize {
			used += direntSize + len(entries[count].name)
			count++
		}
		b = pad(b, BlockSize)
		nameOffset := count * direntSize
		for _, entry := range entries[:count] {
			b = le.AppendUint16(le.AppendUint64(b, entry.inode.number), uint16(nameOffset))
			b = append(b, direntTypes[entry.inode.Type()], 0)
			nameOffset += len(entry.name)
		}
		for _, entry := range entries[:count] {
			b = append(b, entry.name...)
		}
		entries = entries[count:]
	}
	return b
}

var direntTypes = map[uint16]byte{
	unix.S_IFREG: 1, unix.S_IFDIR: 2, unix.S_IFCHR: 3, unix.S_IFBLK: 4, unix.S_IFIFO: 5, unix.S_IFSOCK: 6, unix.S_IFLNK: 7,
}

var zeros [BlockSize]byte

func pad(b []byte, unit int) []byte { return append(b, zeros[:roundUp(len(b), unit)-len(b)]...) }
