package archive

import (
	"bufio"
	"bytes"
	"compress/bzip2"
	"context"
	"io"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/mikelolasagasti/xz"
)

const (
	chunkSize = 256 << 10
	// maxWindow bounds the memory that a stream can ask for. It is what the zstd program
	// accepts unless told otherwise, and twice what xz -9 needs.
	maxWindow = 128 << 20
)

// decompress goes by the first bytes: docker save states no media types, and
// registries hold layers whose media type is wrong.
func decompress(ctx context.Context, r io.Reader) (io.ReadCloser, error) {
	buffered := bufio.NewReaderSize(r, chunkSize)
	// A failed read comes back on the next one. A short input is for tar to judge.
	start, _ := buffered.Peek(10)
	out := &bounded{ctx: ctx, r: buffered, left: MaxSize, close: func() {}}
	var err error
	switch {
	case bytes.HasPrefix(start, []byte("\x1f\x8b\x08")):
		out.r, err = gzip.NewReader(buffered)
	case isZstd(start):
		var decoder *zstd.Decoder
		decoder, err = zstd.NewReader(buffered, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxWindow), zstd.WithDecoderLowmem(false))
		out.r, out.close = decoder, decoder.Close
	case bytes.HasPrefix(start, []byte("\xfd7zXZ\x00")):
		out.r, err = xz.NewReader(buffered, maxWindow)
	case bytes.HasPrefix(start, []byte("BZh")) && bytes.HasSuffix(start, []byte("1AY&SY")):
		out.r = bzip2.NewReader(buffered)
	}
	return out, err
}

// isZstd also knows the skippable frame that pzstd starts with.
func isZstd(start []byte) bool {
	return bytes.HasPrefix(start, []byte("\x28\xb5\x2f\xfd")) ||
		len(start) > 4 && start[0]&0xf0 == 0x50 && bytes.HasPrefix(start[1:], []byte("\x2a\x4d\x18"))
}

// bounded ends a stream at the size limit, or when its context ends.
type bounded struct {
	ctx   context.Context
	r     io.Reader
	left  int64
	close func()
}

func (b *bounded) Read(p []byte) (int, error) {
	if err := b.ctx.Err(); err != nil {
		return 0, err
	}
	n, err := b.r.Read(p)
	if b.left -= int64(n); b.left < 0 {
		return 0, errTooLarge()
	}
	return n, err
}

func (b *bounded) Close() error {
	b.close()
	return nil
}
