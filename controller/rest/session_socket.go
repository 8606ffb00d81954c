package rest

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/coder/websocket"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/controller/journal"
	"github.com/rouse-vm/rouse/guest"
	"github.com/rouse-vm/rouse/guest/protocol"
)

// farewellLimit is how long a client has to read the rest of a session that has ended.
const farewellLimit = 10 * time.Minute

// socket is the server's end of a session.
type socket struct {
	conn *websocket.Conn
	// input holds the client's input, and a nil for its end.
	input     chan []byte
	controls  chan control
	over      chan struct{} // closed once nothing takes from those
	workers   sync.WaitGroup
	listening bool
}

// control is a signal or a resize.
type control func(context.Context, *guest.Session) error

func newSocket(conn *websocket.Conn) *socket {
	conn.SetReadLimit(maxBodyBytes)
	return &socket{conn: conn, input: make(chan []byte, api.SessionWindow+1), controls: make(chan control, 16), over: make(chan struct{})}
}

func (p *socket) send(ctx context.Context, message api.SessionMessage) error {
	data, err := json.Marshal(message)
	if err != nil {
		return err
	}
	return p.conn.Write(ctx, websocket.MessageText, data)
}

func (p *socket) readRequest(ctx context.Context) (req api.SessionRequest, err error) {
	ctx, cancel := context.WithTimeout(ctx, bodyTimeout)
	defer cancel()
	_, data, err := p.conn.Read(ctx)
	if err != nil {
		return req, api.Errorf(api.CodeInvalid, "the first message must come within %s, and be at most %s", api.Duration(bodyTimeout), api.Size(maxBodyBytes))
	}
	return req, decodeMessage(data, &req)
}

func decodeMessage[T any](data []byte, into *T) error {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(into); err != nil {
		return api.Errorf(api.CodeInvalid, "a message of the session: %.200v", err)
	}
	return nil
}

// listen reads the client until the socket closes. The context that it returns
// ends when the client has gone or has erred.
func (p *socket) listen(ctx context.Context) context.Context {
	ctx, cancel := context.WithCancelCause(ctx)
	p.listening = true
	p.workers.Go(func() {
		defer cancel(nil)
		defer p.conn.CloseNow() //nolint:errcheck // It only frees the writers.
		for {
			kind, data, err := p.conn.Read(context.WithoutCancel(ctx))
			if err != nil {
				return
			}
			if err := p.take(kind, data); err != nil {
				cancel(err)
			}
		}
	})
	return ctx
}

func (p *socket) take(kind websocket.MessageType, data []byte) error {
	if kind == websocket.MessageBinary {
		if len(data) > api.MaxSessionInput {
			return api.Errorf(api.CodeTooLarge, "a message of input is over %s", api.Size(api.MaxSessionInput))
		}
		enqueue(p, p.input, append([]byte{}, data...))
		return nil
	}
	var message api.SessionMessage
	if err := decodeMessage(data, &message); err != nil {
		return err
	}
	switch {
	case message.Type == api.SessionEOF:
		enqueue(p, p.input, nil)
	case message.Type == api.SessionSignal:
		number, err := parseSignal(message.Signal)
		if err != nil {
			return err
		}
		enqueue(p, p.controls, func(ctx context.Context, s *guest.Session) error { return s.Signal(ctx, number) })
	case message.Type == api.SessionResize && message.Window != nil:
		enqueue(p, p.controls, func(ctx context.Context, s *guest.Session) error {
			return s.Resize(ctx, protocol.Window(*message.Window))
		})
	default:
		return api.Invalid("type", "must be eof, signal, or resize with a window")
	}
	return nil
}

func enqueue[T any](p *socket, queue chan<- T, item T) {
	select {
	case queue <- item:
	case <-p.over:
	}
}

// relay joins the client to a session until that ends, and closes it.
func (p *socket) relay(ctx context.Context, session *guest.Session) (api.Exit, error) {
	defer session.Close()
	// Ending the context of a write would close the socket, before the reason is sent.
	writing := context.WithoutCancel(ctx)
	if err := p.send(writing, api.SessionMessage{Type: api.SessionStarted}); err != nil {
		return api.Exit{}, context.Canceled
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	work(ctx, p, p.input, func(data []byte) {
		if data == nil {
			_ = session.CloseWrite()
		} else if _, err := session.Write(data); err == nil {
			_ = p.send(writing, api.SessionMessage{Type: api.SessionAck})
		}
	})
	// A control fails only if the process has just ended, or has no terminal.
	work(ctx, p, p.controls, func(do control) { _ = do(ctx, session) })
	exit, err := session.Wait(ctx, p.output(api.StdoutTag), p.output(api.StderrTag))
	return journal.ExitOf(exit), guestError(err)
}

func work[T any](ctx context.Context, p *socket, queue <-chan T, do func(T)) {
	p.workers.Go(func() {
		for {
			select {
			case item := <-queue:
				do(item)
			case <-ctx.Done():
				return
			}
		}
	})
}

func (p *socket) output(tag byte) io.Writer { return &taggedWriter{p.conn, []byte{tag}} }

type taggedWriter struct {
	conn    *websocket.Conn
	message []byte
}

func (w *taggedWriter) Write(data []byte) (int, error) {
	for part := range slices.Chunk(data, protocol.MaxOutput) {
		w.message = append(w.message[:1], part...)
		if w.conn.Write(context.Background(), websocket.MessageBinary, w.message) != nil {
			return 0, context.Canceled
		}
	}
	return len(data), nil
}

// finish sends the last message. Input that reached a closed socket would reset
// it and lose output still on its way, so a pong first shows that all was read.
func (p *socket) finish(last api.SessionMessage) {
	close(p.over)
	ctx, cancel := context.WithTimeout(context.Background(), farewellLimit)
	defer cancel()
	if p.send(ctx, last) == nil && (!p.listening || p.conn.Ping(ctx) == nil) {
		_ = p.conn.Close(websocket.StatusNormalClosure, "")
	}
}

func (p *socket) close() {
	_ = p.conn.CloseNow()
	p.workers.Wait()
}
