package journal

import (
	"bytes"
	"context"
	"errors"
	"io"

	"github.com/rouse-vm/rouse/api"
)

// CopyLog writes a process's output to w. A main command that has not run has none.
func (s *Store) CopyLog(ctx context.Context, w io.Writer, key, id string, options api.LogOptions) error {
	b, release := s.hold(key)
	defer release()
	var offset int64
	for first := true; ; first = false {
		var output []byte
		var changed <-chan struct{}
		more := options.Follow
		err := b.locked(func() (err error) {
			changed = b.changed
			r := b.find(id)
			if r == nil && id != api.MainProcess {
				return noProcess(id)
			} else if r == nil {
				return nil
			}
			more = more && (id == api.MainProcess || !r.Status.Ended())
			output, err = b.readLog(r, offset)
			if !first && r.Written-offset > maxLog {
				output = append([]byte("\n[rouse] output was skipped, to catch up\n"), output...)
			}
			offset = r.Written
			return err
		})
		if errors.Is(err, errRemoved) && !first {
			return nil
		} else if err != nil {
			return err
		}
		if first && options.Tail > 0 {
			output = lastLines(output, options.Tail)
		}
		if len(output) > 0 {
			if _, err := w.Write(output); err != nil {
				return err
			}
		}
		if !more {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-s.closing.Done():
			return api.Errorf(api.CodeUnavailable, "the server is stopping")
		}
	}
}

func lastLines(text []byte, count int) []byte {
	start := len(bytes.TrimSuffix(text, []byte("\n")))
	for range count {
		if start = bytes.LastIndexByte(text[:start], '\n'); start < 0 {
			break
		}
	}
	return text[start+1:]
}
