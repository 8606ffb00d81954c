package ingress

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"syscall"
	"time"
)

// redialPause is the time between tries to reach a node that does not listen.
const redialPause = 50 * time.Millisecond

// link is the way from a Relay to its node.
type link struct {
	address string
	tls     *tls.Config // nil for plain HTTP
}

func (l link) connect(ctx context.Context, wait time.Duration) (stream, error) {
	deadline := time.Now().Add(wait)
	for {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", l.address)
		if err == nil {
			return l.open(ctx, conn.(*net.TCPConn))
		}
		if !errors.Is(err, syscall.ECONNREFUSED) || time.Now().After(deadline) {
			return nil, err
		}
		select {
		case <-time.After(redialPause):
		case <-ctx.Done():
			return nil, err
		}
	}
}

func (l link) open(ctx context.Context, tcp *net.TCPConn) (stream, error) {
	s := &linkStream{halfCloser: tcp, tcp: tcp}
	var err error
	if s.socket, err = tcp.SyscallConn(); err == nil && l.tls != nil {
		secured := tls.Client(tcp, l.tls)
		s.halfCloser, err = secured, secured.HandshakeContext(ctx)
	}
	if err != nil {
		_ = tcp.Close()
		return nil, err
	}
	return s, nil
}

type halfCloser interface {
	net.Conn
	CloseWrite() error
}

// linkStream is a connection to a node.
type linkStream struct {
	halfCloser
	tcp    net.Conn
	socket syscall.RawConn
}

// Close skips the farewell of TLS, which can block.
func (s *linkStream) Close() error { return s.tcp.Close() }

// Idle looks at the socket. Under TLS it misses bytes that are already decrypted,
// which costs only a needless flush: a node never speaks out of turn.
func (s *linkStream) Idle() (idle bool) {
	_ = s.socket.Control(func(fd uintptr) {
		var one [1]byte
		_, _, err := syscall.Recvfrom(int(fd), one[:], syscall.MSG_PEEK|syscall.MSG_DONTWAIT)
		idle = errors.Is(err, syscall.EAGAIN)
	})
	return idle
}
