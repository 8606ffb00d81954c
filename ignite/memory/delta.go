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
	"slices"

	"golang.org/x/sys/unix"
)

// A delta file, with numbers little-endian:
//
//	header | state | runs: first page (4), count (4) | pages | CRC-32C of all before (4)
type header struct {
	Magic      [8]byte
	Version    uint32
	StateSize  uint32
	Runs       uint32
	MemorySize int64
}

const (
	magic   = "ROUSEMEM"
	version = 1
	runSize = 8
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// ErrUnusable marks an image that no later attempt could load either.
var ErrUnusable = errors.New("the memory image is unusable")

func unusable(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrUnusable, fmt.Sprintf(format, args...))
}

// Delta is the part of an image that is loaded before the guest runs.
type Delta struct {
	// State is what the caller of Save gave.
	State []byte

	memorySize int64
	runs       []run
	pages      []byte
}

func (d *Delta) writeTo(w io.Writer) error {
	head, _ := binary.Append(nil, binary.LittleEndian, header{
		[8]byte([]byte(magic)), version, uint32(len(d.State)), uint32(len(d.runs)), d.memorySize,
	})
	head = append(head, d.State...)
	for _, r := range d.runs {
		head = binary.LittleEndian.AppendUint32(binary.LittleEndian.AppendUint32(head, r.first), r.count)
	}
	sum := crc32.Update(crc32.Checksum(head, castagnoli), castagnoli, d.pages)
	for _, part := range [][]byte{head, d.pages, binary.LittleEndian.AppendUint32(nil, sum)} {
		if _, err := w.Write(part); err != nil {
			return err
		}
	}
	return nil
}

func parseDelta(file []byte) (*Delta, error) {
	var h header
	headerSize, err := binary.Decode(file, binary.LittleEndian, &h)
	if err != nil || string(h.Magic[:]) != magic {
		return nil, unusable("it has no header")
	}
	if h.Version != version {
		return nil, unusable("its format is version %d, and this build reads %d", h.Version, version)
	}
	end := len(file) - crc32.Size
	runsAt := headerSize + int(h.StateSize)
	pagesAt := runsAt + runSize*int(h.Runs)
	if pagesAt > end || crc32.Checksum(file[:end], castagnoli) != binary.LittleEndian.Uint32(file[end:]) {
		return nil, unusable("it is truncated or damaged")
	}
	d := &Delta{State: bytes.Clone(file[headerSize:runsAt]), memorySize: h.MemorySize, pages: file[pagesAt:end]}
	total := 0
	for entry := range slices.Chunk(file[runsAt:pagesAt], runSize) {
		r := run{binary.LittleEndian.Uint32(entry), binary.LittleEndian.Uint32(entry[4:])}
		total += r.size()
		if r.count == 0 || r.offset()+int64(r.size()) > h.MemorySize || total > len(d.pages) {
			return nil, unusable("it lists pages that it does not have")
		}
		d.runs = append(d.runs, r)
	}
	return d, nil
}

// Read checks a folder's image against the size of the guest's memory, and reads its delta.
func Read(dir string, size int64) (*Delta, error) {
	base, baseErr := os.Stat(filepath.Join(dir, baseFile))
	file, err := os.ReadFile(filepath.Join(dir, deltaFile))
	if err = errors.Join(baseErr, err); errors.Is(err, fs.ErrNotExist) {
		return nil, unusable("a file of it is missing")
	} else if err != nil {
		return nil, err
	}
	d, err := parseDelta(file)
	switch {
	case err != nil:
		return nil, err
	case d.memorySize != size:
		return nil, unusable("it is of a guest with %d bytes of memory, not %d", d.memorySize, size)
	case base.Size() != size:
		return nil, unusable("it is truncated, at %d of %d bytes", base.Size(), size)
	}
	return d, nil
}

// Apply writes the delta's pages into a VMM that has mapped the base.
func (d *Delta) Apply(ram RAM) error { return ram.transfer(unix.ProcessVMWritev, d.runs, d.pages) }
