package api

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/coder/websocket"
)

// A tunnel is one TCP connection in one WebSocket. Both ends send the same messages:
//
//	binary      the next bytes; an empty one only keeps proxies from timing out
//	text "eof"  no more bytes will come, as after shutdown(SHUT_WR); it is the last message
//	close 1000  the same, and none will be read either
//	close 4000  the connection was cut, and why
//
// Proxies do not pass on TCP's own half-close, and that is why it is a message.
const (
	tunnelEOF = "eof"
	tunnelCut = websocket.StatusCode(4000)
	// tunnelKeepAlive is well inside the minute of silence that proxies allow by default.
	tunnelKeepAlive = 20 * time.Second
	maxCloseReason  = 123
)

// TunnelTarget is the sandbox that a tunnel leads to.
type TunnelTarget struct {
	ID         string `json:"id"`
	Name       string `json:"name"`
	SSHHostKey string `json:"ssh_host_key" doc:"The public key, in authorized_keys form."`
}

// SSHDefaultUser is the login name that stands for the user of a sandbox's own command.
const SSHDefaultUser = "default"

// Tunnel is a net.Conn with half-close. Read gives io.EOF only after all that the
// other end sent. As with TLS, a Write that times out ends the connection.
type Tunnel struct {
	net.Conn // writes binary messages
	socket   *websocket.Conn
	// Bytes pass through a pipe, which gives Read its deadlines.
	arriving, incoming net.Conn
	done               chan struct{}
	// cut is set, if at all, before arriving is closed.
	cut     atomic.Pointer[error]
	leaving sync.Once

	mu        sync.Mutex // orders keep-alives and the last message
	sentEOF   bool
	keepAlive *time.Timer
}

// NewTunnel takes over either end of a tunnel's WebSocket. Clients use Client.Dial.
func NewTunnel(socket *websocket.Conn) *Tunnel {
	t := &Tunnel{Conn: websocket.NetConn(context.Background(), socket, websocket.MessageBinary), socket: socket, done: make(chan struct{})}
	t.arriving, t.incoming = net.Pipe()
	t.mu.Lock()
	defer t.mu.Unlock()
	t.keepAlive = time.AfterFunc(tunnelKeepAlive, t.sendKeepAlive)
	go t.receive()
	return t
}

var tunnelBuffers = sync.Pool{New: func() any { return new([32 << 10]byte) }}

// receive reads messages until the WebSocket ends, even after the last bytes.
func (t *Tunnel) receive() {
	defer close(t.done)
	err := t.receiveBytes()
	t.endIncoming(err)
	if err == nil {
		_, _, _ = t.socket.Reader(context.Background())
	}
	_ = t.socket.CloseNow()
	t.mu.Lock()
	defer t.mu.Unlock()
	t.keepAlive.Stop()
}

func (t *Tunnel) endIncoming(err error) {
	if err != nil && websocket.CloseStatus(err) != websocket.StatusNormalClosure {
		err = explainCut(err)
		t.cut.CompareAndSwap(nil, &err)
	}
	_ = t.arriving.Close()
}

// receiveBytes returns nil at the message that ends them.
func (t *Tunnel) receiveBytes() error {
	for {
		kind, message, err := t.socket.Reader(context.Background())
		if err != nil {
			return err
		}
		if kind == websocket.MessageText {
			text, err := io.ReadAll(io.LimitReader(message, int64(len(tunnelEOF))+1))
			if err == nil && string(text) != tunnelEOF {
				err = errors.New("it carried an unknown message")
			}
			return err
		}
		buffer := tunnelBuffers.Get().(*[32 << 10]byte)
		_, err = io.CopyBuffer(t.arriving, message, buffer[:])
		tunnelBuffers.Put(buffer)
		if errors.Is(err, io.ErrClosedPipe) {
			// This end has closed, and waits for the other to agree.
			_, err = io.Copy(io.Discard, message)
		}
		if err != nil {
			return err
		}
	}
}

func explainCut(err error) error {
	if closed, ok := errors.AsType[websocket.CloseError](err); ok && closed.Code == tunnelCut {
		return fmt.Errorf("the tunnel was cut: %s", closed.Reason)
	}
	// An io.EOF in the chain would pass for a clean end.
	return fmt.Errorf("the tunnel broke: %s", err.Error())
}

func (t *Tunnel) Read(p []byte) (int, error) {
	n, err := t.incoming.Read(p)
	if errors.Is(err, io.ErrClosedPipe) {
		return n, net.ErrClosed
	}
	if errors.Is(err, io.EOF) {
		return n, cmp.Or(t.Err(), io.EOF)
	}
	return n, err
}

func (t *Tunnel) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.sentEOF {
		return 0, io.ErrClosedPipe
	}
	return t.Conn.Write(p)
}

func (t *Tunnel) sendKeepAlive() {
	t.mu.Lock()
	defer t.mu.Unlock()
	// Nothing follows the end, so the other side never closes on unread bytes,
	// which would reset the TCP connection under what it has yet to deliver.
	if t.sentEOF {
		return
	}
	switch err := t.socket.Write(context.Background(), websocket.MessageBinary, nil); {
	case err == nil:
		t.keepAlive.Reset(tunnelKeepAlive)
	case !errors.Is(err, net.ErrClosed):
		// While nobody reads, only this can find that the other end has gone.
		t.endIncoming(err)
	}
}

// CloseWrite tells the other end that no more bytes will come. Reading goes on.
func (t *Tunnel) CloseWrite() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.sentEOF {
		return nil
	}
	t.sentEOF = true
	return t.socket.Write(context.Background(), websocket.MessageText, []byte(tunnelEOF))
}

// Close ends the tunnel. The other end reads what was written, and then io.EOF.
func (t *Tunnel) Close() error {
	t.leave(websocket.StatusNormalClosure, "")
	return nil
}

// Cut ends the tunnel so that the other end's Read fails with the reason.
func (t *Tunnel) Cut(reason error) {
	text := reason.Error()
	t.leave(tunnelCut, strings.ToValidUTF8(text[:min(len(text), maxCloseReason)], ""))
}

// leave does not wait for the closing handshake, which the library bounds.
func (t *Tunnel) leave(status websocket.StatusCode, reason string) {
	// A Cut fails a Read, whose caller may then Close. The first reason stands.
	t.leaving.Do(func() {
		_ = t.incoming.Close()
		go func() { _ = t.socket.Close(status, reason) }()
	})
}

// Done is closed when the tunnel has ended both ways.
func (t *Tunnel) Done() <-chan struct{} { return t.done }

// Err is why the tunnel ended before the other end had sent all its bytes, if it did.
func (t *Tunnel) Err() error {
	if cut := t.cut.Load(); cut != nil {
		return *cut
	}
	return nil
}

// SetDeadline implements net.Conn.
func (t *Tunnel) SetDeadline(deadline time.Time) error {
	return errors.Join(t.SetReadDeadline(deadline), t.SetWriteDeadline(deadline))
}

// SetReadDeadline implements net.Conn.
func (t *Tunnel) SetReadDeadline(deadline time.Time) error {
	// The pipe refuses once the other end has closed, but then no Read waits.
	_ = t.incoming.SetReadDeadline(deadline)
	return nil
}
