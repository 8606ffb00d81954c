package ingress

import (
	"bufio"
	"net"
	"time"
)

// stream is a connection to an app, or to the node that runs it.
type stream interface {
	net.Conn
	// Idle reports whether it is open both ways with nothing to read.
	Idle() bool
}

// conn is a stream that carries HTTP/1.
type conn struct {
	stream stream
	reader *bufio.Reader // reads through Read

	// Owned by the request that has taken it.
	budget     int64  // how much more may be read
	beforeWait func() // if not nil, called before a read that will block

	// Owned by that request too, and by the pool in between.
	answered  bool // the app has answered on it, so it has accepted it
	idleSince time.Time
}

func newConn(stream stream) *conn {
	c := &conn{stream: stream}
	// Its size is also net/http's limit on a trailer.
	c.reader = bufio.NewReaderSize(c, 8<<10)
	return c
}

func (c *conn) Read(p []byte) (int, error) {
	if c.budget <= 0 {
		return 0, errHeaderTooLarge
	}
	if c.beforeWait != nil && c.stream.Idle() {
		c.beforeWait()
	}
	n, err := c.stream.Read(p[:min(int64(len(p)), c.budget)])
	c.budget -= int64(n)
	return n, err
}

// usable reports whether a request may be sent: the connection has been neither
// closed nor cut, and the app has said nothing out of turn.
func (c *conn) usable() bool { return c.reader.Buffered() == 0 && c.stream.Idle() }

func (c *conn) close() { _ = c.stream.Close() }
