package memory

import (
	"encoding/binary"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"
)

// maxHint bounds what a wake reads ahead. A run that touched more did more than
// wake and answer, and the hint of an earlier one is the better guess.
const maxHint = 96 << 20

func appendRuns(b []byte, runs []run) []byte {
	for _, r := range runs {
		b = binary.LittleEndian.AppendUint32(binary.LittleEndian.AppendUint32(b, r.first), r.count)
	}
	return b
}

// parseRuns takes whole runs.
func parseRuns(b []byte) (runs []run) {
	for entry := range slices.Chunk(b, runSize) {
		runs = append(runs, run{binary.LittleEndian.Uint32(entry), binary.LittleEndian.Uint32(entry[4:])})
	}
	return runs
}

func sizeOf(runs []run) (size int) {
	for _, r := range runs {
		size += r.size()
	}
	return size
}

// saveHint notes the pages that a run has touched. A hint is no part of the image:
// it is never synced, and a wrong one costs only time.
func saveHint(dir string, touched []run) {
	if path := filepath.Join(dir, hintFile); sizeOf(touched) <= maxHint {
		_ = os.Remove(path) // it may be shared
		_ = os.WriteFile(path, appendRuns(nil, touched), 0o600)
	}
}

// Prefetch starts to read the pages of a folder's base that the last short run touched,
// which would otherwise come from the disk one fault at a time.
func Prefetch(dir string) {
	hint, _ := os.ReadFile(filepath.Join(dir, hintFile))
	runs := parseRuns(hint[:len(hint)/runSize*runSize])
	if base, err := OpenBase(dir); err == nil {
		defer base.Close()
		if sizeOf(runs) <= maxHint {
			prefetch(base, runs)
		}
	}
}

func prefetch(base *os.File, runs []run) {
	// The kernel cuts a request down to what its disk takes at once.
	const most = 128 << 10
	for _, r := range runs {
		for at := 0; at < r.size(); at += most {
			_ = unix.Fadvise(int(base.Fd()), r.offset()+int64(at), int64(min(most, r.size()-at)), unix.FADV_WILLNEED)
		}
	}
}
