package sparse

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"os"
	"runtime"
	"slices"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/rouse-vm/rouse/internal/mapped"
)

const (
	// A core compares a batch at a time, and a block is written if any of it differs.
	batch = 8 << 20
	block = 16 << 10
)

type extent struct{ start, end int64 }

// Update makes an earlier copy the same as its source again, which has kept its size.
// It reads both and writes only what differs, which is many times quicker than a new copy.
func Update(ctx context.Context, from, to string) error {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer source.Close()
	target, err := os.OpenFile(to, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	// Where the file system can share blocks, nothing need be read.
	if unix.IoctlFileClone(int(target.Fd()), int(source.Fd())) != nil {
		err = writeDifferences(ctx, target, source)
	}
	return errors.Join(err, target.Close())
}

func writeDifferences(ctx context.Context, target, source *os.File) error {
	info, err := source.Stat()
	if err != nil {
		return err
	}
	extents, err := dataOfEither(source, target)
	if err != nil {
		return err
	}
	want, wantErr := mapped.Open(source, info.Size())
	have, err := mapped.Open(target, info.Size())
	// Unmapping much takes a while, and the caller has a guest waiting.
	defer func() { go func() { want.Close(); have.Close() }() }()
	if err := errors.Join(wantErr, err); err != nil {
		return err
	}
	var group errgroup.Group
	group.SetLimit(runtime.GOMAXPROCS(0))
	for _, e := range extents {
		for start := e.start; start < e.end && ctx.Err() == nil; start += batch {
			group.Go(func() error { return patch(target, want, have, extent{start, min(start+batch, e.end)}) })
		}
	}
	return errors.Join(group.Wait(), ctx.Err())
}

func patch(target *os.File, want, have mapped.File, e extent) error {
	want.Load(e.start, e.end)
	have.Load(e.start, e.end)
	return mapped.Guard(func() error {
		for at := e.start; at < e.end; at += block {
			if end := min(at+block, e.end); !bytes.Equal(want[at:end], have[at:end]) {
				if _, err := target.WriteAt(want[at:end], at); err != nil {
					return err
				}
			}
		}
		return nil
	})
}

// dataOfEither lists, in order and once, all that is not a hole in both files.
func dataOfEither(files ...*os.File) (merged []extent, err error) {
	var all []extent
	for _, file := range files {
		if err := EachExtent(file, func(start, end int64) error { all = append(all, extent{start, end}); return nil }); err != nil {
			return nil, err
		}
	}
	slices.SortFunc(all, func(a, b extent) int { return cmp.Compare(a.start, b.start) })
	for _, e := range all {
		if last := len(merged) - 1; last >= 0 && e.start <= merged[last].end {
			merged[last].end = max(merged[last].end, e.end)
		} else {
			merged = append(merged, e)
		}
	}
	return merged, nil
}
