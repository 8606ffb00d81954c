package erofs

import (
	"bufio"
	"bytes"
	"cmp"
	"io"
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

const bufferSize = 256 * BlockSize

// Writer builds one file system. After an error it must be dropped.
type Writer struct {
	file    *os.File
	flushed int64  // the offset in file of pending
	pending []byte // whole blocks, between calls
}

// NewWriter writes to an empty file.
func NewWriter(file *os.File) *Writer {
	return &Writer{file: file, flushed: BlockSize, pending: make([]byte, 0, bufferSize)}
}

// Append stores the next size bytes of r, as the contents of a file.
func (w *Writer) Append(r io.Reader, size int64) (Extent, error) {
	if size == 0 {
		return Extent{}, nil
	}
	extent := Extent{block: w.nextBlock(), size: size}
	for size > 0 {
		if len(w.pending) == bufferSize {
			if err := w.flush(); err != nil {
				return Extent{}, err
			}
		}
		n, err := io.ReadFull(r, w.pending[len(w.pending):min(bufferSize, int64(len(w.pending))+size)])
		if err != nil {
			return Extent{}, err
		}
		w.pending = w.pending[:len(w.pending)+n]
		size -= int64(n)
	}
	w.pending = pad(w.pending, BlockSize)
	return extent, nil
}

func (w *Writer) nextBlock() int64 { return (w.flushed + int64(len(w.pending))) / BlockSize }

// flush skips blocks of zeros, so that sparse files stay sparse on the host.
func (w *Writer) flush() error {
	start := 0
	for end := 0; end <= len(w.pending); end += BlockSize {
		if end < len(w.pending) && !bytes.Equal(w.pending[end:end+BlockSize], zeros[:]) {
			continue
		}
		if _, err := w.file.WriteAt(w.pending[start:end], w.flushed+int64(start)); err != nil {
			return err
		}
		start = min(end+BlockSize, len(w.pending))
	}
	// Starting the write-back now leaves little for the caller's sync to wait for.
	_ = unix.SyncFileRange(int(w.file.Fd()), w.flushed, int64(len(w.pending)), unix.SYNC_FILE_RANGE_WRITE)
	w.flushed += int64(len(w.pending))
	w.pending = w.pending[:0]
	return nil
}

// Finish writes the tree under root. It does not sync or close the file.
func (w *Writer) Finish(root *Node) error {
	inodes := collect(root)
	number(inodes)
	for _, in := range inodes {
		if in.inline {
			continue
		}
		if body := in.body(); len(body) > 0 {
			var err error
			if in.data, err = w.Append(bytes.NewReader(body), int64(len(body))); err != nil {
				return err
			}
		}
	}
	if err := w.flush(); err != nil {
		return err
	}
	metaBlock := w.nextBlock()
	if err := w.eraseUnused(inodes, metaBlock); err != nil {
		return err
	}
	tableSize, err := writeTable(io.NewOffsetWriter(w.file, w.flushed), inodes)
	if err != nil {
		return err
	}
	blocks := metaBlock + blocksFor(tableSize)
	if _, err := w.file.WriteAt(encodeSuperblock(inodes[0], len(inodes), metaBlock, blocks), superblockOffset); err != nil {
		return err
	}
	return w.file.Truncate(blocks * BlockSize)
}

func writeTable(w io.Writer, inodes []*inode) (size int64, err error) {
	table := bufio.NewWriterSize(w, bufferSize)
	for i, in := range inodes {
		start, record := int64(in.number)*slotSize, encodeInode(in, i+1)
		_, _ = table.Write(zeros[:start-size]) // an error stays, for the next call
		if _, err := table.Write(record); err != nil {
			return 0, err
		}
		size = start + int64(len(record))
	}
	return size, table.Flush()
}

// eraseUnused frees the contents that no inode has. A guest can read its whole
// disk, and must not find there what a layer deleted.
func (w *Writer) eraseUnused(inodes []*inode, metaBlock int64) error {
	used := []Extent{{block: metaBlock}}
	for _, in := range inodes {
		if in.data.block != 0 {
			used = append(used, in.data)
		}
	}
	slices.SortFunc(used, func(a, b Extent) int { return cmp.Compare(a.block, b.block) })
	next := int64(1)
	for _, extent := range used {
		if gap := extent.block - next; gap > 0 {
			err := unix.Fallocate(int(w.file.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, next*BlockSize, gap*BlockSize)
			if err != nil {
				return &os.PathError{Op: "punch a hole in", Path: w.file.Name(), Err: err}
			}
		}
		next = extent.end()
	}
	return nil
}
