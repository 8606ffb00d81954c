package guest

import (
	"context"
	"io"

	"github.com/rouse-vm/rouse/guest/protocol"
)

// Session is a connection to the input and output of a process. Its methods may
// be called at the same time as each other.
type Session struct {
	client *Client
	id     string
	stream *Stream
}

// Exec starts a process that lives no longer than its session, and gives it an
// ID. A program that cannot be run is no error: its session says why, and exits
// with 126 or 127. ctx bounds only the start.
func (c *Client) Exec(ctx context.Context, process protocol.Process) (*Session, error) {
	process.ID = NewProcessID()
	return openSession(ctx, c, protocol.CallExec, process.ID, process)
}

// Attach joins the main command or a background process, which outlives the
// session. Its output begins with what the agent still holds.
func (c *Client) Attach(ctx context.Context, id string) (*Session, error) {
	return openSession(ctx, c, protocol.CallAttach, id, protocol.Target{ID: id})
}

func openSession[Req any](ctx context.Context, c *Client, call protocol.Call, id string, request Req) (*Session, error) {
	stream, _, err := Open[Req, protocol.None](ctx, c, call, request)
	if err != nil {
		return nil, err
	}
	return &Session{c, id, stream}, nil
}

// Write sends input. It waits while the process does not read.
func (s *Session) Write(p []byte) (int, error) { return s.stream.Write(p) }

// CloseWrite ends the input.
func (s *Session) CloseWrite() error { return s.stream.CloseWrite() }

// Signal signals the process and the rest of its group.
func (s *Session) Signal(ctx context.Context, number int) error {
	return s.client.Signal(ctx, s.id, number)
}

// Resize changes the size of the process's terminal.
func (s *Session) Resize(ctx context.Context, window protocol.Window) error {
	return tell(ctx, s.client, protocol.CallResize, protocol.Resize{ID: s.id, Window: window})
}

// Wait copies the output until the process ends. If ctx ends first it closes the session.
func (s *Session) Wait(ctx context.Context, stdout, stderr io.Writer) (protocol.Exit, error) {
	defer context.AfterFunc(ctx, s.Close)()
	exit, err := protocol.CopyOutput(stdout, stderr, s.stream)
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return exit, err
}

// Close ends the session, without ending the input of an attached process.
func (s *Session) Close() { s.stream.Abort(nil) }
