package erofs

import (
	"errors"
	"io"
	"os"
)

var errForeign = errors.New("the file system is not one that Writer made")

// HasXattrs reports whether any inode has extended attributes, in a file that Writer made.
func HasXattrs(file *os.File) (bool, error) {
	table, _, err := readTable(file)
	if err != nil {
		return false, err
	}
	return stripTable(table)
}

// StripXattrs removes all extended attributes from a file that Writer made.
func StripXattrs(file *os.File) error {
	table, offset, err := readTable(file)
	if err == nil {
		_, err = stripTable(table)
	}
	if err == nil {
		_, err = file.WriteAt(table, offset)
	}
	return err
}

func readTable(file *os.File) (table []byte, offset int64, err error) {
	super := make([]byte, 44)
	if _, err := file.ReadAt(super, superblockOffset); err != nil {
		return nil, 0, err
	}
	start, end := int64(le.Uint32(super[40:]))*BlockSize, int64(le.Uint32(super[36:]))*BlockSize
	if le.Uint32(super) != magic || end < start {
		return nil, 0, errForeign
	}
	table, err = io.ReadAll(io.NewSectionReader(file, start, end-start))
	return table, start, err
}

// stripTable leaves each inode where it is, and moves its inline data up.
func stripTable(table []byte) (changed bool, err error) {
	for len(table) >= inodeSize {
		format, size := le.Uint16(table), slotSize
		if format != 0 {
			var xattrs, inline uint64
			if count := le.Uint16(table[2:]); count > 0 {
				xattrs, changed = xattrHeaderSize+4*uint64(count-1), true
			}
			if format&formatInline != 0 {
				inline = min(le.Uint64(table[8:]), BlockSize)
			}
			if size = roundUp(inodeSize+int(xattrs+inline), slotSize); size > len(table) {
				return changed, errForeign
			}
			le.PutUint16(table[2:], 0)
			body := table[inodeSize:size]
			clear(body[copy(body, body[xattrs:]):])
		}
		table = table[size:]
	}
	return changed, nil
}
