package snapfile

import (
	"bufio"
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/klauspost/compress/zstd"

	"github.com/rouse-vm/rouse/api"
)

// Reader reads an archive's parts, in order. An error that the archive caused is
// an *api.Error, and comes again at every later read.
type Reader struct {
	Manifest Manifest

	in      *bufio.Reader
	decoder *zstd.Decoder
	sum     checksum
	// offset is how much of the archive has been checked.
	offset int64
	// part indexes the part that is being read, of which size is decompressed.
	part int
	size api.Size
	// unread is the rest of content, which is what chunk holds.
	chunk, content, unread []byte
	err                    error
	stopped                atomic.Bool
}

// Open reads as far as the manifest.
func Open(in io.Reader) (*Reader, error) {
	decoder, err := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxMemory(chunkSize))
	if err != nil {
		return nil, err
	}
	r := &Reader{in: bufio.NewReader(in), decoder: decoder}
	if err := r.readVersion(); err != nil {
		return nil, err
	}
	text, err := io.ReadAll(partReader{r, 0})
	if err != nil {
		return nil, err
	}
	// A setting that is unknown may be one that restricts.
	manifest := json.NewDecoder(bytes.NewReader(text))
	manifest.DisallowUnknownFields()
	if err := manifest.Decode(&r.Manifest); err != nil {
		return nil, refuse("has a manifest that this version of Rouse cannot read: %.200s", err.Error())
	}
	return r, nil
}

// Files returns the second part.
func (r *Reader) Files() io.Reader { return partReader{r, 1} }

// Image returns the last part, and skips what is left before it. Its reader gives
// io.EOF only once the whole archive has proved sound.
func (r *Reader) Image() io.Reader { return partReader{r, 2} }

// Stop makes reads fail from the next chunk on. Any goroutine may call it. Stopping the
// input would not do, since a little of it can stand for gigabytes.
func (r *Reader) Stop() { r.stopped.Store(true) }

func refuse(format string, args ...any) error {
	return api.Errorf(api.CodeInvalid, "the snapshot archive %s", fmt.Sprintf(format, args...))
}

func (r *Reader) readVersion() error {
	line, err := r.in.ReadSlice('\n')
	if err != nil && !isEnd(err) && !errors.Is(err, bufio.ErrBufferFull) {
		return err
	}
	r.offset = int64(len(line))
	found, ours := strings.CutPrefix(strings.TrimSuffix(string(line), "\n"), magic)
	_, notNumber := strconv.ParseUint(found, 10, 32)
	switch {
	case len(line) == 0:
		return refuse("is empty")
	case err != nil && strings.HasPrefix(magic+version, string(line)): //nolint:gocritic // The line is the shorter.
		return r.errCut(0)
	case !ours:
		return api.Errorf(api.CodeInvalid, "this is not a snapshot archive as `rouse snapshot export` writes it; if it was compressed or encrypted since, undo that first")
	case notNumber != nil:
		return refuse("is damaged in its first line; a copy made as text does that")
	case found != version:
		return refuse("has format %s, and this version of Rouse reads format %s: upgrade Rouse", found, version)
	}
	return nil
}

// isEnd is also true of an upload that was broken off.
func isEnd(err error) bool { return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) }

func (r *Reader) errCut(more int) error {
	return refuse("is cut short: it ends after %d bytes, in its %s part", r.offset+int64(more), parts[r.part].name)
}

func (r *Reader) errDamaged() error {
	return refuse("is damaged after byte %d, in its %s part", r.offset, parts[r.part].name)
}

type partReader struct {
	*Reader
	index int
}

func (p partReader) Read(into []byte) (int, error) {
	for p.err == nil && (p.part < p.index || p.part == p.index && len(p.unread) == 0) {
		p.err = p.next()
	}
	switch {
	case p.err != nil:
		return 0, p.err
	case p.part > p.index:
		return 0, io.EOF
	}
	n := copy(into, p.unread)
	p.unread = p.unread[n:]
	return n, nil
}

// next takes one chunk.
func (r *Reader) next() error {
	if r.stopped.Load() {
		return context.Canceled
	}
	r.chunk, r.unread = r.chunk[:0], nil
	if err := r.extend(lengthSize); err != nil {
		return err
	}
	length := binary.BigEndian.Uint32(r.chunk)
	if length > maxFrame {
		return r.errDamaged()
	}
	if err := r.extend(int(length) + sha256.Size); err != nil {
		return err
	}
	body, sum := r.chunk[:lengthSize+length], r.chunk[lengthSize+length:]
	if r.sum = r.sum.next(body); r.sum != checksum(sum) {
		return r.errDamaged()
	}
	var err error
	if r.content, err = r.decoder.DecodeAll(body[lengthSize:], r.content[:0]); err != nil {
		return r.errDamaged()
	}
	if r.offset += int64(len(r.chunk)); length == 0 {
		return r.endPart()
	}
	if r.size += api.Size(len(r.content)); r.size > parts[r.part].limit {
		return parts[r.part].errTooLarge()
	}
	r.unread = r.content
	return nil
}

// extend reads n more bytes of a chunk.
func (r *Reader) extend(n int) error {
	have := len(r.chunk)
	r.chunk = slices.Grow(r.chunk, n)[:have+n]
	got, err := io.ReadFull(r.in, r.chunk[have:])
	if isEnd(err) {
		return r.errCut(have + got)
	}
	return err
}

func (r *Reader) endPart() error {
	if r.part, r.size = r.part+1, 0; r.part < len(parts) {
		return nil
	}
	switch _, err := r.in.Peek(1); {
	case err == nil:
		return refuse("ends at byte %d, and something else follows it", r.offset)
	case isEnd(err):
		return nil
	default:
		return err
	}
}
