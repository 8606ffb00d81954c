// Package channel carries many streams over the one byte pipe between the host
// and a guest. Each stream has half-close and its own flow control.
//
// The pipe outlives its users: a guest is copied or adopted with both
// directions cut at any byte. So the host starts each epoch with a hello, on
// which the guest drops every older stream:
//
//	host:  [zeros] hello(nonce)  open data ...       bye
//	guest: ...old bytes...       hello(nonce) data ...   bye
//
// The zeros complete any frame that the guest has half read, and spoil its
// trailer so that it is dropped. The host skips all that precedes its nonce.
package channel

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
)

// kind is a frame's first byte. A zero byte between frames is padding.
//
//	kind (1) | stream (4) | length (2) | payload | trailer (1)
type kind byte

const (
	kindHello  kind = 1 + iota // the epoch's nonce
	kindBye                    // the epoch ends, at a frame boundary
	kindOpen                   // a new stream, and its first bytes
	kindData                   // more bytes
	kindCredit                 // the sender may send this many more bytes (4)
	kindEOF                    // no more bytes will come
	kindClose                  // EOF, and none will be read either
	kindAbort                  // the stream failed, and why
)

const (
	headerSize = 7
	trailer    = 0xa5
	// maxFrame is the most that Linux's virtio console takes in one write.
	maxFrame   = 32 << 10
	maxPayload = maxFrame - headerSize - 1
	nonceSize  = 16
)

var (
	errCorrupt = errors.New("the channel carried a malformed frame")
	errCut     = fmt.Errorf("%w: it has no trailer", errCorrupt)
)

type frame struct {
	kind    kind
	stream  uint32
	payload []byte
}

func (f frame) appendTo(b []byte) []byte {
	b = append(b, byte(f.kind))
	b = binary.LittleEndian.AppendUint32(b, f.stream)
	b = binary.LittleEndian.AppendUint16(b, uint16(len(f.payload)))
	b = append(b, f.payload...)
	return append(b, trailer)
}

// readFrame returns the next frame. Its payload is valid until the next read of r.
func readFrame(r *bufio.Reader) (frame, error) {
	if err := skipPadding(r); err != nil {
		return frame{}, err
	}
	header, err := r.Peek(headerSize)
	if err != nil {
		return frame{}, err
	}
	length := int(binary.LittleEndian.Uint16(header[5:]))
	if length > maxPayload {
		_, _ = r.Discard(1)
		return frame{}, errCorrupt
	}
	whole, err := r.Peek(headerSize + length + 1)
	if err != nil {
		return frame{}, err
	}
	_, _ = r.Discard(len(whole))
	if whole[len(whole)-1] != trailer {
		return frame{}, errCut
	}
	return frame{kind(whole[0]), binary.LittleEndian.Uint32(whole[1:]), whole[headerSize : len(whole)-1]}, nil
}

func skipPadding(r *bufio.Reader) error {
	for {
		if _, err := r.Peek(1); err != nil {
			return err
		}
		buffered, _ := r.Peek(r.Buffered())
		zeros := 0
		for zeros < len(buffered) && buffered[zeros] == 0 {
			zeros++
		}
		_, _ = r.Discard(zeros)
		if zeros < len(buffered) {
			return nil
		}
	}
}
