package memory

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/rouse-vm/rouse/internal/driver"
	"github.com/rouse-vm/rouse/internal/mapped"
)

// A delta file, with numbers little-endian and sums CRC-32C:
//
//	header | state | runs: first page (4), count (4) | sum of all before (4) | pages
type header struct {
	Magic      [8]byte
	Version    uint32
	StateSize  uint32
	Runs       uint32
	PagesSum   uint32
	MemorySize int64
}

const (
	magic   = "ROUSEMEM"
	version = 1
	runSize = 8
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

var errDamaged = unusable("it is truncated or damaged")

func unusable(format string, args ...any) error {
	return fmt.Errorf("%w: %s", driver.ErrUnusable, fmt.Sprintf(format, args...))
}

// Delta is the part of an image that is loaded before the guest runs.
type Delta struct {
	// State is what the caller of Save gave.
	State []byte

	memorySize int64
	runs       []run
	pages      []byte
	pagesSum   uint32
	file       mapped.File // set by Open
}

func (d *Delta) writeTo(w io.Writer) error {
	head, _ := binary.Append(nil, binary.LittleEndian, header{
		[8]byte([]byte(magic)), version, uint32(len(d.State)), uint32(len(d.runs)), crc32.Checksum(d.pages, castagnoli), d.memorySize,
	})
	head = appendRuns(append(head, d.State...), d.runs)
	if _, err := w.Write(binary.LittleEndian.AppendUint32(head, crc32.Checksum(head, castagnoli))); err != nil {
		return err
	}
	_, err := w.Write(d.pages)
	return err
}

// parseDelta checks all but the pages.
func parseDelta(file []byte) (*Delta, error) {
	var h header
	size, headerSize := int64(len(file)), int64(binary.Size(h))
	if _, err := binary.Decode(file, binary.LittleEndian, &h); err != nil {
		return nil, errDamaged
	}
	if string(h.Magic[:]) == magic && h.Version != version {
		return nil, unusable("its format is version %d, and this build reads %d", h.Version, version)
	}
	runsAt := headerSize + int64(h.StateSize)
	sumAt := runsAt + runSize*int64(h.Runs)
	pagesAt := sumAt + crc32.Size
	if pagesAt > size {
		return nil, errDamaged
	}
	head := bytes.Clone(file[:pagesAt])
	if crc32.Checksum(head[:sumAt], castagnoli) != binary.LittleEndian.Uint32(head[sumAt:]) {
		return nil, errDamaged
	}
	d := &Delta{State: head[headerSize:runsAt], memorySize: h.MemorySize, pages: file[pagesAt:], pagesSum: h.PagesSum}
	left := size - pagesAt
	for _, r := range parseRuns(head[runsAt:sumAt]) {
		if left -= int64(r.size()); r.count == 0 || r.offset()+int64(r.size()) > h.MemorySize || left < 0 {
			return nil, errDamaged
		}
		d.runs = append(d.runs, r)
	}
	return d, nil
}

// Open checks a folder's image against the size of the guest's memory, and reads its state.
func Open(dir string, size int64) (*Delta, error) {
	base, baseErr := os.Stat(filepath.Join(dir, baseFile))
	info, err := os.Stat(filepath.Join(dir, deltaFile))
	if err = errors.Join(baseErr, err); errors.Is(err, fs.ErrNotExist) {
		return nil, unusable("a file of it is missing")
	} else if err != nil {
		return nil, err
	}
	file, err := os.Open(filepath.Join(dir, deltaFile))
	if err != nil {
		return nil, err
	}
	defer file.Close()
	whole, err := mapped.Open(file, info.Size())
	if err != nil {
		return nil, err
	}
	var d *Delta
	err = mapped.Guard(func() (err error) {
		d, err = parseDelta(whole)
		return err
	})
	switch {
	case err != nil:
	case d.memorySize != size:
		err = unusable("it is of a guest with %d bytes of memory, not %d", d.memorySize, size)
	case base.Size() != size:
		err = unusable("it is truncated, at %d of %d bytes", base.Size(), size)
	default:
		d.file = whole
		return d, nil
	}
	whole.Close()
	return nil, err
}

// Check reads and checks the pages. It is apart from Open so that a VMM can start meanwhile.
func (d *Delta) Check() error {
	d.file.Load(0, int64(len(d.file)))
	return mapped.Guard(func() error {
		if crc32.Checksum(d.pages, castagnoli) != d.pagesSum {
			return errDamaged
		}
		return nil
	})
}

// Apply writes the checked pages into a VMM that has mapped the base.
func (d *Delta) Apply(ram RAM) error {
	// Its time goes to page faults, and the guest has no use for its core yet.
	half, size := 0, 0
	for ; half < len(d.runs) && size < len(d.pages)/2; half++ {
		size += d.runs[half].size()
	}
	done := make(chan error, 1)
	go func() { done <- ram.transfer(unix.ProcessVMWritev, d.runs[:half], d.pages) }()
	return errors.Join(ram.transfer(unix.ProcessVMWritev, d.runs[half:], d.pages[size:]), <-done)
}

// Close closes what Open opened.
func (d *Delta) Close() { d.file.Close() }
