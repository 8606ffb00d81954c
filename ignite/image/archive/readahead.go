package archive

import "io"

const chunksAhead = 8

// readAhead runs a reader on a goroutine of its own, so that decompressing a
// layer overlaps with hashing and writing it. io.Pipe would make them take turns.
type readAhead struct {
	full, empty chan []byte
	stop        chan struct{}
	err         error // set before full is closed

	chunk, unread []byte
}

func newReadAhead(r io.Reader) *readAhead {
	a := &readAhead{full: make(chan []byte, chunksAhead), empty: make(chan []byte, chunksAhead), stop: make(chan struct{})}
	for range chunksAhead {
		a.empty <- nil
	}
	go a.fill(r)
	return a
}

func (a *readAhead) fill(r io.Reader) {
	defer close(a.full)
	for a.err == nil {
		select {
		case <-a.stop:
			return
		case chunk := <-a.empty:
			if chunk == nil {
				chunk = make([]byte, chunkSize)
			}
			// Not io.ReadFull, which reports a clean end as it does a stream cut short.
			size := 0
			for size < chunkSize && a.err == nil {
				var n int
				n, a.err = r.Read(chunk[size:chunkSize])
				size += n
			}
			a.full <- chunk[:size]
		}
	}
}

func (a *readAhead) Read(p []byte) (int, error) {
	for len(a.unread) == 0 {
		if a.chunk != nil {
			a.empty <- a.chunk
		}
		var ok bool
		if a.chunk, ok = <-a.full; !ok {
			return 0, a.err
		}
		a.unread = a.chunk
	}
	n := copy(p, a.unread)
	a.unread = a.unread[n:]
	return n, nil
}

// close returns once the goroutine has let go of its reader.
func (a *readAhead) close() {
	close(a.stop)
	for range a.full {
	}
}
