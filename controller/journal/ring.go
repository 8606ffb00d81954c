package journal

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

// maxLog is how much of a process's output is kept. The byte that was written
// at offset n is at n%maxLog in its file.
const maxLog = 1 << 20

func logPath(dir, id string) string { return filepath.Join(dir, id+".log") }

// appendLog adds output, at most maxLog bytes of it, to a record's log.
func (b *book) appendLog(r *record, output []byte) error {
	if len(output) == 0 {
		return nil
	}
	if err := os.MkdirAll(b.dir, 0o700); err != nil {
		return err
	}
	f, err := os.OpenFile(logPath(b.dir, r.ID), os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	if err = errors.Join(wrapAround(f.WriteAt, output, r.Written), f.Close()); err == nil {
		r.Written += int64(len(output))
	}
	return err
}

// readLog returns what is kept of a record's log from an offset on.
func (b *book) readLog(r *record, from int64) ([]byte, error) {
	from = max(from, r.Written-maxLog)
	if from >= r.Written {
		return nil, nil
	}
	f, err := os.Open(logPath(b.dir, r.ID))
	if err == nil {
		defer f.Close()
		output := make([]byte, r.Written-from)
		if err = wrapAround(f.ReadAt, output, from); err == nil {
			return output, nil
		}
	}
	// Output is not synced, so a crash of the host can leave less than was counted.
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, io.EOF) {
		return []byte("[rouse] output was lost in a crash of the host\n"), nil
	}
	return nil, err
}

func wrapAround(at func([]byte, int64) (int, error), p []byte, offset int64) error {
	offset %= maxLog
	first := min(int64(len(p)), maxLog-offset)
	_, err := at(p[:first], offset)
	if err == nil {
		_, err = at(p[first:], 0)
	}
	return err
}
