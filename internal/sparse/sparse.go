// Package sparse copies and measures files that are mostly holes.
package sparse

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// step is how much is copied between looks at the context.
const step = 64 << 20

// Copy makes a new file with the same bytes and holes, readable by its owner
// only, and does not sync it. Where the file system can, they share blocks.
func Copy(ctx context.Context, from, to string) error {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer source.Close()
	target, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	if err = errors.Join(copyData(ctx, target, source), target.Close()); err != nil {
		_ = os.Remove(to)
	}
	return err
}

func copyData(ctx context.Context, target, source *os.File) error {
	info, err := source.Stat()
	if err != nil {
		return err
	}
	if err := target.Truncate(info.Size()); err != nil {
		return err
	}
	return EachExtent(source, func(start, end int64) error {
		_, sourceErr := source.Seek(start, io.SeekStart)
		_, targetErr := target.Seek(start, io.SeekStart)
		if err := errors.Join(sourceErr, targetErr); err != nil {
			return err
		}
		for at := start; at < end; at += step {
			_, err := io.CopyN(target, source, min(step, end-at))
			if err := errors.Join(err, ctx.Err()); err != nil {
				return err
			}
		}
		return nil
	})
}

// EachExtent visits the parts of a file that are not holes. It moves the file's position.
func EachExtent(file *os.File, visit func(start, end int64) error) error {
	for end := int64(0); ; {
		start, err := file.Seek(end, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) {
			return nil
		} else if err != nil {
			return err
		}
		if end, err = file.Seek(start, unix.SEEK_HOLE); err != nil {
			return err
		}
		if err := visit(start, end); err != nil {
			return err
		}
	}
}

// Used is the space that a file takes.
func Used(info fs.FileInfo) int64 { return info.Sys().(*syscall.Stat_t).Blocks * 512 }
