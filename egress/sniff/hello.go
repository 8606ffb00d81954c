// Package sniff reads the name that a connection asks for: the server name of a
// TLS ClientHello, or the Host of an HTTP/1 request. It refuses whatever an
// origin might read in another way.
package sniff

import (
	"encoding/binary"
	"io"
	"slices"

	"golang.org/x/crypto/cryptobyte"
)

// MaxHead bounds a ClientHello with its records' headers, and a request's head.
const MaxHead = 64 << 10

// Error says why the bytes name no host. Other errors are the reader's own.
type Error string

func (e Error) Error() string { return string(e) }

const (
	errNotTLS     Error = "not a TLS ClientHello"
	errLongHello  Error = "a ClientHello over 64 KiB"
	errBadHello   Error = "a malformed ClientHello"
	errNoSNI      Error = "a ClientHello with no server name"
	errSeveralSNI Error = "a ClientHello with several server names"
)

const (
	recordHeader    = 5
	recordHandshake = 22
	maxRecord       = 16 << 10
	messageHeader   = 4
	clientHello     = 1
	serverName      = 0
)

// Hello reads a ClientHello, however it is cut into records, and returns its
// server name and all the bytes that it took from r.
//
// crypto/tls would do, but that it refuses a name with a final dot, which must
// get the verdict that it gets without one.
func Hello(r io.Reader) (name string, taken []byte, err error) {
	taken = make([]byte, 0, 2<<10)
	need := func(size int) error {
		if size > MaxHead {
			return errLongHello
		}
		if missing := size - len(taken); missing > 0 {
			taken = slices.Grow(taken, missing)
			n, err := io.ReadAtLeast(r, taken[len(taken):cap(taken)], missing)
			taken = taken[:len(taken)+n]
			return err
		}
		return nil
	}
	var message []byte
	for at := 0; ; {
		if err := need(at + recordHeader); err != nil {
			return "", nil, err
		}
		size := int(binary.BigEndian.Uint16(taken[at+3:]))
		if taken[at] != recordHandshake || taken[at+1] != 3 || size == 0 || size > maxRecord {
			return "", nil, errNotTLS
		}
		at += recordHeader + size
		if err := need(at); err != nil {
			return "", nil, err
		}
		if message = append(message, taken[at-size:at]...); message[0] != clientHello {
			return "", nil, errNotTLS
		}
		if len(message) < messageHeader {
			continue
		}
		switch whole := messageHeader + int(binary.BigEndian.Uint32(message)&0xffffff); {
		case whole > MaxHead:
			return "", nil, errLongHello
		case len(message) > whole:
			return "", nil, errBadHello
		case len(message) == whole:
			name, err = nameInHello(message[messageHeader:])
			return name, taken, err
		}
	}
}

func nameInHello(hello cryptobyte.String) (string, error) {
	const versionAndRandom = 2 + 32
	var skipped, extensions cryptobyte.String
	if !hello.Skip(versionAndRandom) || !hello.ReadUint8LengthPrefixed(&skipped) ||
		!hello.ReadUint16LengthPrefixed(&skipped) || !hello.ReadUint8LengthPrefixed(&skipped) {
		return "", errBadHello
	}
	if !hello.Empty() && (!hello.ReadUint16LengthPrefixed(&extensions) || !hello.Empty()) {
		return "", errBadHello
	}
	var name cryptobyte.String
	for !extensions.Empty() {
		var kind uint16
		var body, list cryptobyte.String
		if !extensions.ReadUint16(&kind) || !extensions.ReadUint16LengthPrefixed(&body) {
			return "", errBadHello
		}
		if kind != serverName {
			continue
		}
		if !name.Empty() {
			return "", errSeveralSNI
		}
		var nameType uint8
		if !body.ReadUint16LengthPrefixed(&list) || !body.Empty() ||
			!list.ReadUint8(&nameType) || nameType != 0 || !list.ReadUint16LengthPrefixed(&name) || name.Empty() {
			return "", errBadHello
		}
		if !list.Empty() {
			return "", errSeveralSNI
		}
	}
	if name.Empty() {
		return "", errNoSNI
	}
	return string(name), nil
}
