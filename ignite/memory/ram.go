package memory

import (
	"encoding/binary"
	"errors"
	"fmt"
	"iter"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// maxVectors is the most that the kernel takes in one call.
const maxVectors = 1024

// run is a range of pages.
type run struct{ first, count uint32 }

func (r run) offset() int64 { return int64(r.first) * pageSize }
func (r run) size() int     { return int(r.count) * pageSize }

// extend adds a page that comes after all others.
func extend(runs []run, page uint32) []run {
	if last := len(runs) - 1; last >= 0 && runs[last].first+runs[last].count == page {
		runs[last].count++
		return runs
	}
	return append(runs, run{page, 1})
}

// eachPage pairs the pages of runs with their contents, which lie end to end.
func eachPage(runs []run, contents []byte) iter.Seq2[uint32, []byte] {
	return func(yield func(uint32, []byte) bool) {
		at := 0
		for _, r := range runs {
			for page := r.first; page < r.first+r.count; page, at = page+1, at+pageSize {
				if !yield(page, contents[at:at+pageSize]) {
					return
				}
			}
		}
	}
}

// RAM is a guest's memory inside a VMM: a private mapping of a base file.
type RAM struct {
	pid     int
	address uintptr
	size    int64
}

// Address is where the VMM has it.
func (m RAM) Address() uintptr { return m.address }

// Find locates the mapping in a process. It is the only private, writable
// mapping of a base file there.
func Find(pid int, size int64) (RAM, error) {
	maps, err := os.ReadFile(fmt.Sprintf("/proc/%d/maps", pid))
	if err != nil {
		return RAM{}, err
	}
	for line := range strings.Lines(string(maps)) {
		if !strings.Contains(line, "/"+baseFile) {
			continue
		}
		var start, end uintptr
		if _, err := fmt.Sscanf(line, "%x-%x rw-p", &start, &end); err == nil && int64(end-start) == size {
			return RAM{pid, start, size}, nil
		}
	}
	return RAM{}, errors.New("the VMM has not mapped the guest's memory")
}

// survey lists the pages that the guest has touched since the file was mapped, and those
// that it has written. The latter are the ones that are no longer pages of the file.
func (m RAM) survey() (touched, written []run, err error) {
	const (
		present, swapped, ofFile = 1 << 63, 1 << 62, 1 << 61
		entrySize                = 8
	)
	pagemap, err := os.Open(fmt.Sprintf("/proc/%d/pagemap", m.pid))
	if err != nil {
		return nil, nil, err
	}
	defer pagemap.Close()
	total := m.size / pageSize
	buffer := make([]byte, 64<<10)
	for page := int64(0); page < total; {
		entries := buffer[:min(int64(len(buffer)), (total-page)*entrySize)]
		if _, err := pagemap.ReadAt(entries, (int64(m.address/pageSize)+page)*entrySize); err != nil {
			return nil, nil, fmt.Errorf("read the VMM's page map: %w", err)
		}
		for ; len(entries) > 0; entries, page = entries[entrySize:], page+1 {
			if entry := binary.NativeEndian.Uint64(entries); entry&(present|swapped) != 0 {
				if touched = extend(touched, uint32(page)); entry&ofFile == 0 {
					written = extend(written, uint32(page))
				}
			}
		}
	}
	return touched, written, nil
}

// batchSize is how much of a guest's memory is read at a time.
const batchSize = 256 << 10

// read visits the pages of runs, in batches.
func (m RAM) read(all []run, visit func(runs []run, pages []byte) error) error {
	var runs []run
	pages := make([]byte, 0, batchSize)
	flush := func() error {
		err := m.transfer(unix.ProcessVMReadv, runs, pages)
		if err == nil {
			err = visit(runs, pages)
		}
		runs, pages = runs[:0], pages[:0]
		return err
	}
	for _, r := range all {
		for page := r.first; page < r.first+r.count; page++ {
			if runs, pages = extend(runs, page), pages[:len(pages)+pageSize]; len(pages) == batchSize {
				if err := flush(); err != nil {
					return err
				}
			}
		}
	}
	return flush()
}

type vmCall func(pid int, local []unix.Iovec, remote []unix.RemoteIovec, flags uint) (int, error)

// transfer moves runs between the VMM and pages, where they lie end to end.
func (m RAM) transfer(call vmCall, runs []run, pages []byte) error {
	for batch := range slices.Chunk(runs, maxVectors) {
		remote := make([]unix.RemoteIovec, len(batch))
		size := 0
		for i, r := range batch {
			remote[i] = unix.RemoteIovec{Base: m.address + uintptr(r.offset()), Len: r.size()}
			size += r.size()
		}
		n, err := call(m.pid, []unix.Iovec{{Base: &pages[0], Len: uint64(size)}}, remote, 0)
		if err == nil && n != size {
			err = unix.EFAULT
		}
		if err != nil {
			return fmt.Errorf("reach the VMM's memory: %w", err)
		}
		pages = pages[size:]
	}
	return nil
}
