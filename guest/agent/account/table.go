package account

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

const maxTable = 4 << 20

// readTable returns the text of a file, or nothing if it is not there.
func readTable(root, name string) (string, error) {
	// Opening a FIFO would otherwise wait for a writer.
	f, err := os.OpenFile(filepath.Join(root, name), os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		return "", nil
	} else if err != nil {
		return "", err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return "", err
	}
	if !info.Mode().IsRegular() || info.Size() > maxTable {
		return "", fmt.Errorf("/%s must be a regular file of at most %d MiB", name, maxTable>>20)
	}
	text, err := io.ReadAll(io.LimitReader(f, maxTable))
	return string(text), err
}

// row holds the fields of a line. Those that it lacks are empty.
type row [7]string

// rows yields each line that is not blank or a comment.
func rows(table string) iter.Seq[row] {
	return func(yield func(row) bool) {
		for line := range strings.Lines(strings.TrimPrefix(table, "\uFEFF")) {
			var fields row
			for i := range fields {
				fields[i], line, _ = strings.Cut(line, ":")
				fields[i] = strings.TrimSpace(fields[i])
			}
			if fields[0] != "" && fields[0][0] != '#' && !yield(fields) {
				return
			}
		}
	}
}
