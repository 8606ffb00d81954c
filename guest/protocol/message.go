package protocol

import (
	"bytes"
	"encoding"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
)

// MaxMessage is the largest request, reply or other message.
const MaxMessage = 4 << 20

// Append adds a message to b: its length (4), then its own binary form if it has
// one, or else JSON.
func Append[T any](b []byte, message T) ([]byte, error) {
	var body []byte
	var err error
	if marshaler, ok := any(message).(encoding.BinaryMarshaler); ok {
		body, err = marshaler.MarshalBinary()
	} else {
		body, err = json.Marshal(message)
	}
	if err != nil {
		return nil, err
	}
	if len(body) > MaxMessage {
		return nil, tooLarge(len(body))
	}
	return append(binary.LittleEndian.AppendUint32(b, uint32(len(body))), body...), nil
}

// Send writes a message in one write.
func Send[T any](w io.Writer, message T) error {
	b, err := Append(nil, message)
	if err == nil {
		_, err = w.Write(b)
	}
	return err
}

// Receive reads exactly one message. It returns io.EOF only between messages.
func Receive[T any](r io.Reader, message *T) error {
	var prefix [4]byte
	if _, err := io.ReadFull(r, prefix[:]); err != nil {
		return err
	}
	size := int(binary.LittleEndian.Uint32(prefix[:]))
	if size > MaxMessage {
		return tooLarge(size)
	}
	// The buffer grows with the bytes that come, not with the length claimed.
	var body bytes.Buffer
	if _, err := io.CopyN(&body, r, int64(size)); errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	} else if err != nil {
		return err
	}
	if unmarshaler, ok := any(message).(encoding.BinaryUnmarshaler); ok {
		return unmarshaler.UnmarshalBinary(body.Bytes())
	}
	return json.Unmarshal(body.Bytes(), message)
}

func tooLarge(size int) error {
	return &Error{FaultLimit, fmt.Sprintf("a message of %d bytes is over the limit of %d", size, MaxMessage)}
}

// None is the request or reply of a call that has none.
type None struct{}

// MarshalBinary implements encoding.BinaryMarshaler.
func (None) MarshalBinary() ([]byte, error) { return nil, nil }

// UnmarshalBinary implements encoding.BinaryUnmarshaler.
func (*None) UnmarshalBinary([]byte) error { return nil }
