package tree

import (
	"archive/tar"
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// sparseRecord holds the size of a file with holes, which archive/tar cannot
// write. The entry's data is then a series of extents:
//
//	offset (8) | length (8) | bytes
const sparseRecord = "ROUSE.sparse"

const (
	extentHeader = 16
	// Past maxExtents, the rest of a file is one extent, holes and all.
	maxExtents = 1 << 16
)

type extent struct{ offset, length int64 }

func dataExtents(f *os.File, size int64) ([]extent, error) {
	var extents []extent
	for end := int64(0); end < size; {
		start, err := f.Seek(end, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) || start >= size {
			break
		} else if err != nil {
			return nil, err
		}
		if end, err = f.Seek(start, unix.SEEK_HOLE); err != nil {
			return nil, err
		}
		if end > size || len(extents) == maxExtents {
			end = size
		}
		extents = append(extents, extent{start, end - start})
	}
	if len(extents) == 1 && extents[0].length == size {
		// gVisor calls all of a file data.
		return scanExtents(f, size)
	}
	return extents, nil
}

// scanExtents finds holes by reading them.
func scanExtents(f *os.File, size int64) ([]extent, error) {
	var extents []extent
	chunk, zeros := make([]byte, bufferSize), make([]byte, bufferSize)
	for offset := int64(0); offset < size; offset += bufferSize {
		length := min(bufferSize, size-offset)
		if _, err := f.ReadAt(chunk[:length], offset); err != nil {
			return nil, err
		}
		switch last := len(extents) - 1; {
		case bytes.Equal(chunk[:length], zeros[:length]):
		case last == maxExtents || last >= 0 && extents[last].offset+extents[last].length == offset:
			extents[last].length = offset + length - extents[last].offset
		default:
			extents = append(extents, extent{offset, length})
		}
	}
	return extents, nil
}

func (p *packer) addSparse(f *os.File, header *tar.Header) error {
	extents, err := dataExtents(f, header.Size)
	if err != nil {
		return err
	}
	header.PAXRecords[sparseRecord] = strconv.FormatInt(header.Size, 10)
	header.Size = 0
	for _, e := range extents {
		header.Size += extentHeader + e.length
	}
	if err := p.tar.WriteHeader(header); err != nil {
		return err
	}
	for _, e := range extents {
		prefix := binary.LittleEndian.AppendUint64(nil, uint64(e.offset))
		if _, err := p.tar.Write(binary.LittleEndian.AppendUint64(prefix, uint64(e.length))); err != nil {
			return err
		}
		if err := p.addRange(f, e); err != nil {
			return err
		}
	}
	return nil
}

var errExtents = Refusal("the export has a damaged sparse file")

func (u *unpacker) fillSparse(f *os.File, record string) error {
	size, err := strconv.ParseInt(record, 10, 64)
	if err != nil {
		return errExtents
	}
	var prefix [extentHeader]byte
	for {
		if _, err := io.ReadFull(u.tar, prefix[:]); errors.Is(err, io.EOF) {
			return f.Truncate(size)
		} else if err != nil {
			return err
		}
		e := extent{int64(binary.LittleEndian.Uint64(prefix[:])), int64(binary.LittleEndian.Uint64(prefix[8:]))}
		n, err := pour(io.NewOffsetWriter(f, e.offset), io.LimitReader(u.tar, e.length), u.buffer)
		if err != nil {
			return err
		}
		if n != e.length {
			return errExtents
		}
	}
}
