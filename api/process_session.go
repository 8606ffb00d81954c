package api

import (
	"encoding/base64"
	"fmt"
	"io"
	"strings"
	"unicode/utf8"
)

// A session is a WebSocket. Its text messages are SessionMessages, but for an
// exec's first, and its binary ones are input and output:
//
//	client: SessionRequest (exec only)
//	server: started | error
//	client: input bytes | eof | signal | resize
//	server: StdoutTag or StderrTag and output bytes | ack
//	server: exit | error
//
// The server acks each input message as the process takes it. A client that has
// at most SessionWindow without an ack is always heard, so its signals get past
// input that is not being read. One that sends more is only slowed down.
const (
	StdoutTag = 1
	StderrTag = 2
	// MaxSessionInput is the longest input message.
	MaxSessionInput = 64 << 10
	SessionWindow   = 16
)

// SessionEvent is the type of a SessionMessage.
type SessionEvent string

// The events of a session.
const (
	SessionEOF     SessionEvent = "eof"
	SessionSignal  SessionEvent = "signal"
	SessionResize  SessionEvent = "resize"
	SessionStarted SessionEvent = "started"
	SessionAck     SessionEvent = "ack"
	SessionExit    SessionEvent = "exit"
	SessionError   SessionEvent = "error"
)

// SessionMessage is a text message of a session.
type SessionMessage struct {
	Type   SessionEvent `json:"type" enum:"eof,signal,resize,started,ack,exit,error"`
	Signal string       `json:"signal,omitempty" doc:"With signal: a name or a number."`
	Window *Window      `json:"window,omitempty" doc:"With resize."`
	Exit   *Exit        `json:"exit,omitempty" doc:"With exit."`
	Error  *Error       `json:"error,omitempty" doc:"With error."`
}

// maxArgument is the longest argument, or NAME=VALUE, that Linux passes to a program.
const maxArgument = 128<<10 - 1

// Validate returns an *Error if no sandbox could run the request.
func (r SessionRequest) Validate() error {
	if len(r.Command) == 0 && r.Terminal == nil {
		return Invalid("command", "is required without a terminal")
	}
	if r.Timeout < 0 {
		return Invalid("timeout", "must not be negative")
	}
	for i, arg := range r.Command {
		if err := checkArgument(fmt.Sprintf("command[%d]", i), arg); err != nil {
			return err
		}
	}
	for name, value := range r.Env {
		if name == "" || strings.Contains(name, "=") {
			return Invalid("env", "%.64q is not a variable's name, which is not empty and has no =", name)
		}
		if err := checkArgument("env", name+"="+value); err != nil {
			return err
		}
	}
	if err := checkArgument("user", r.User); err != nil {
		return err
	}
	return checkArgument("work_dir", r.WorkDir)
}

func checkArgument(field, text string) error {
	if len(text) > maxArgument || strings.Contains(text, "\x00") || !utf8.ValidString(text) {
		return Invalid(field, "must be UTF-8 text of less than 128 KiB, with no NUL")
	}
	return nil
}

// Capture collects the output of a session for an ExecResult.
type Capture struct {
	stdout, stderr capped
}

// Writers returns the writers of stdout and stderr.
func (c *Capture) Writers() (stdout, stderr io.Writer) { return &c.stdout, &c.stderr }

// Result is what was collected, with an exit.
func (c *Capture) Result(exit Exit, encoding Encoding) ExecResult {
	encode := func(data []byte) string { return string(data) }
	if encoding == EncodingBase64 {
		encode = base64.StdEncoding.EncodeToString
	}
	return ExecResult{Exit: exit, Stdout: encode(c.stdout.data), Stderr: encode(c.stderr.data), Truncated: c.stdout.over || c.stderr.over}
}

type capped struct {
	data []byte
	over bool
}

func (c *capped) Write(p []byte) (int, error) {
	n := min(len(p), int(MaxExecOutput)-len(c.data))
	c.data, c.over = append(c.data, p[:n]...), c.over || n < len(p)
	return len(p), nil
}
