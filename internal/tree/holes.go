package tree

import (
	"archive/tar"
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
