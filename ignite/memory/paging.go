package memory

import (
	"encoding/binary"
	"maps"
	"slices"

	"golang.org/x/sys/unix"
)

// The machine has the first 3 GiB of its memory at address 0, and the rest at 4 GiB.
const lowSize, highStart = 3 << 30, 4 << 30

// Span is a range of a guest's memory.
type Span struct{ Offset, Size int64 }

// Physical calls visit with the guest's addresses of a span, in pieces of at most 1 MiB.
func (s Span) Physical(visit func(address, size int64)) {
	const piece = 1 << 20
	for at, end := s.Offset, s.Offset+s.Size; at < end; {
		size := min(end-at, piece-at%piece)
		if at < lowSize {
			visit(at, size)
		} else {
			visit(at-lowSize+highStart, size)
		}
		at += size
	}
}

// pageAt returns the page at a guest's address, if that is memory.
func (m RAM) pageAt(address uint64) (page uint32, ok bool) {
	if address >= highStart {
		address -= highStart - lowSize
	} else if address >= lowSize {
		return 0, false
	}
	return uint32(address / pageSize), address < uint64(m.size)
}

// maxWalk bounds the tables that are read, and the pages that are found.
const maxWalk = 16 << 10

// executable lists the pages that four-level page tables map as code and have seen used.
func (m RAM) executable(roots []uint64) ([]uint32, error) {
	const (
		present, accessed, large, noExecute = 1 << 0, 1 << 5, 1 << 7, 1 << 63
		addressBits, entries                = 1<<52 - pageSize, pageSize / 8
	)
	found, seen := map[uint32]bool{}, map[uint32]bool{}
	// Each entry of the table covers reach pages.
	var walk func(address, reach uint64) error
	walk = func(address, reach uint64) error {
		page, ok := m.pageAt(address & addressBits)
		if !ok || seen[page] || len(seen) == maxWalk {
			return nil
		}
		seen[page] = true
		table := make([]byte, pageSize)
		if err := m.transfer(unix.ProcessVMReadv, []run{{page, 1}}, table); err != nil {
			return err
		}
		for raw := range slices.Chunk(table, 8) {
			switch entry := binary.LittleEndian.Uint64(raw); {
			case entry&(present|accessed|noExecute) != present|accessed:
			case reach == 1 || reach == entries && entry&large != 0:
				for n := range reach {
					if page, ok := m.pageAt(entry&addressBits&^(reach*pageSize-1) + n*pageSize); ok && len(found) < maxWalk {
						found[page] = true
					}
				}
			case entry&large == 0:
				if err := walk(entry, reach/entries); err != nil {
					return err
				}
			}
		}
		return nil
	}
	for _, root := range roots {
		if err := walk(root, entries*entries*entries); err != nil {
			return nil, err
		}
	}
	return slices.Sorted(maps.Keys(found)), nil
}
