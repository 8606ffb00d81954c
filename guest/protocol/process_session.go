package protocol

import (
	"encoding/binary"
	"errors"
	"io"
)

// Output is the kind of a frame in a session. The host sends a session's input
// as bare bytes, and ends it with CloseWrite. Signals are calls of their own, so
// input that nobody reads cannot hold them up. The agent sends frames, of which
// the exit is the last:
//
//	kind (1) | length (2) | payload
type Output byte

// The kinds of frame. The numbers are part of the protocol.
const (
	OutputStdout Output = 1
	OutputStderr Output = 2
	outputExit   Output = 3 // code (1) | signal (1) | timed out (1)
)

const (
	// OutputHeader is the length of a frame without its payload.
	OutputHeader = 3
	// MaxOutput is the longest payload. A whole frame fits in one of the channel's.
	MaxOutput = 32<<10 - 16
)

// The exit codes that are not a program's own, as shells and timeout(1) give them.
const (
	ExitTimedOut      = 124
	ExitNotExecutable = 126
	ExitNotFound      = 127
)

// Exit is how a process ended.
type Exit struct {
	// Code is 128 plus the signal's number if a signal ended it.
	Code     uint8
	Signal   uint8 `json:",omitempty"`
	TimedOut bool  `json:",omitempty"`
}

// SealOutput fills in the header for which frame has left room.
func SealOutput(frame []byte, kind Output) []byte {
	frame[0] = byte(kind)
	binary.LittleEndian.PutUint16(frame[1:], uint16(len(frame)-OutputHeader))
	return frame
}

// Frame is the frame that ends a session.
func (e Exit) Frame() []byte {
	frame := []byte{OutputHeader: e.Code, e.Signal, 0}
	if e.TimedOut {
		frame[OutputHeader+2] = 1
	}
	return SealOutput(frame, outputExit)
}

var errBadFrame = errors.New("the sandbox sent malformed output")

// CopyOutput copies a session's frames to their writers, and returns its exit.
func CopyOutput(stdout, stderr io.Writer, session io.Reader) (Exit, error) {
	buffer := make([]byte, MaxOutput)
	for {
		kind, payload, err := readOutput(session, buffer)
		switch {
		case errors.Is(err, io.EOF):
			err = io.ErrUnexpectedEOF
		case err != nil:
		case kind == OutputStdout:
			_, err = stdout.Write(payload)
		case kind == OutputStderr:
			_, err = stderr.Write(payload)
		case kind == outputExit && len(payload) >= 3:
			return Exit{Code: payload[0], Signal: payload[1], TimedOut: payload[2] != 0}, nil
		default:
			err = errBadFrame
		}
		if err != nil {
			return Exit{}, err
		}
	}
}

func readOutput(r io.Reader, buffer []byte) (Output, []byte, error) {
	if _, err := io.ReadFull(r, buffer[:OutputHeader]); err != nil {
		return 0, nil, err
	}
	kind, length := Output(buffer[0]), int(binary.LittleEndian.Uint16(buffer[1:]))
	if length == 0 || length > MaxOutput {
		return 0, nil, errBadFrame
	}
	_, err := io.ReadFull(r, buffer[:length])
	return kind, buffer[:length], err
}
