package api

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"sync"

	"github.com/coder/websocket"
)

const maxSessionMessage = 1 << 20

// Session is a connection to the input and output of a process. Its methods may
// be called at the same time as each other, and input needs Wait to be running.
type Session struct {
	client  *Client
	conn    *websocket.Conn
	unacked chan struct{}
	closed  chan struct{}
	closing sync.Once
	message bytes.Buffer // Wait's
}

// OpenSession starts a program that lives no longer than its session. ctx bounds only the start.
func (c *Client) OpenSession(ctx context.Context, ref string, req SessionRequest) (*Session, error) {
	if err := req.Validate(); err != nil {
		return nil, err
	}
	return c.openSession(ctx, route("/v1/sandboxes/%s/exec", ref), &req)
}

// Attach joins a process, which outlives the session. The output begins with its
// latest, up to 256 KiB. ctx bounds only the start.
func (c *Client) Attach(ctx context.Context, ref, id string) (*Session, error) {
	return c.openSession(ctx, processPath(ref, id, "/attach"), nil)
}

func (c *Client) openSession(ctx context.Context, path string, req *SessionRequest) (*Session, error) {
	conn, err := c.dial(ctx, path, nil)
	if err != nil {
		return nil, err
	}
	conn.SetReadLimit(maxSessionMessage)
	s := &Session{client: c, conn: conn, unacked: make(chan struct{}, SessionWindow), closed: make(chan struct{})}
	if req != nil {
		// If this fails, the server's reason or the same failure is next to be read.
		_ = sendText(ctx, s, req)
	}
	if _, err := s.receive(ctx, io.Discard, io.Discard); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

func sendText[T any](ctx context.Context, s *Session, message T) error {
	data, err := json.Marshal(message)
	if err != nil {
		return err
	}
	return s.conn.Write(ctx, websocket.MessageText, data)
}

// Write sends input. It waits while the process does not read.
func (s *Session) Write(p []byte) (written int, err error) {
	for written < len(p) {
		select {
		case s.unacked <- struct{}{}:
		case <-s.closed:
			return written, io.ErrClosedPipe
		}
		n := min(len(p)-written, MaxSessionInput)
		if err := s.conn.Write(context.Background(), websocket.MessageBinary, p[written:written+n]); err != nil {
			return written, err
		}
		written += n
	}
	return written, nil
}

// CloseWrite ends the input. A terminal is sent Ctrl-D.
func (s *Session) CloseWrite() error {
	return sendText(context.Background(), s, SessionMessage{Type: SessionEOF})
}

// Signal sends a signal, such as "INT", to the process and the rest of its group.
func (s *Session) Signal(ctx context.Context, signal string) error {
	return sendText(ctx, s, SessionMessage{Type: SessionSignal, Signal: signal})
}

// Resize changes the size of the process's terminal.
func (s *Session) Resize(ctx context.Context, window Window) error {
	return sendText(ctx, s, SessionMessage{Type: SessionResize, Window: &window})
}

// Wait copies the output until the process or ctx ends, and closes the session.
func (s *Session) Wait(ctx context.Context, stdout, stderr io.Writer) (Exit, error) {
	defer s.Close()
	for {
		message, err := s.receive(ctx, stdout, stderr)
		switch {
		case err != nil:
			return Exit{}, err
		case message.Exit != nil:
			return *message.Exit, nil
		case message.Type == SessionAck:
			select {
			case <-s.unacked:
			default:
			}
		}
	}
}

// receive copies output up to the next text message.
func (s *Session) receive(ctx context.Context, stdout, stderr io.Writer) (message SessionMessage, err error) {
	for err == nil {
		s.message.Reset()
		kind, r, readErr := s.conn.Reader(ctx)
		if readErr == nil {
			_, readErr = s.message.ReadFrom(r)
		}
		switch data := s.message.Bytes(); {
		case readErr != nil:
			err = s.client.unreachable(ctx, readErr)
		case kind == websocket.MessageText:
			if err = json.Unmarshal(data, &message); err == nil && message.Error != nil {
				err = message.Error
			}
			return message, err
		case len(data) > 0 && data[0] == StdoutTag:
			_, err = stdout.Write(data[1:])
		case len(data) > 0 && data[0] == StderrTag:
			_, err = stderr.Write(data[1:])
		}
	}
	return message, err
}

// Close ends the session. It may be repeated.
func (s *Session) Close() {
	s.closing.Do(func() {
		close(s.closed)
		_ = s.conn.CloseNow()
	})
}
