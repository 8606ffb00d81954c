package snapfile

import (
	"bufio"
	"encoding/binary"
	"encoding/json"
	"io"
	"slices"

	"github.com/klauspost/compress/zstd"

	"github.com/rouse-vm/rouse/api"
)

// Write streams an archive. It writes nothing until files has a whole chunk or has
// returned, so most failures come before the first byte. It refuses to write what
// Open would refuse to read.
func Write(out io.Writer, manifest Manifest, files, image func(io.Writer) error) error {
	encoder, err := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1), zstd.WithEncoderCRC(false))
	if err != nil {
		return err
	}
	w := &writer{out: out, encoder: encoder, pending: []byte(magic + version + "\n")}
	describe := func(w io.Writer) error { return json.NewEncoder(w).Encode(manifest) }
	content := bufio.NewWriterSize(w, chunkSize)
	for i, fill := range []func(io.Writer) error{describe, files, image} {
		w.part, w.size, w.holding = parts[i], 0, i == 0
		if err := fill(content); err != nil {
			return err
		}
		if err := content.Flush(); err != nil {
			return err
		}
		if err := w.chunk(nil); err != nil {
			return err
		}
	}
	return nil
}

type writer struct {
	out     io.Writer
	encoder *zstd.Encoder
	sum     checksum
	part    part
	size    api.Size
	// pending is what has yet to go out. It stays while holding is set.
	pending []byte
	holding bool
}

func (w *writer) Write(content []byte) (int, error) {
	if w.size += api.Size(len(content)); w.size > w.part.limit {
		return 0, w.part.errTooLarge()
	}
	for piece := range slices.Chunk(content, chunkSize) {
		if err := w.chunk(piece); err != nil {
			return 0, err
		}
	}
	return len(content), nil
}

func (w *writer) chunk(content []byte) error {
	start := len(w.pending)
	w.pending = append(w.pending, make([]byte, lengthSize)...)
	if len(content) > 0 {
		w.pending = w.encoder.EncodeAll(content, w.pending)
	}
	binary.BigEndian.PutUint32(w.pending[start:], uint32(len(w.pending)-start-lengthSize))
	w.sum = w.sum.next(w.pending[start:])
	if w.pending = append(w.pending, w.sum[:]...); w.holding {
		return nil
	}
	_, err := w.out.Write(w.pending)
	w.pending = w.pending[:0]
	return err
}
