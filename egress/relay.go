package egress

import (
	"context"
	"errors"
	"io"
	"net"
	"sync"

	"github.com/inetaf/tcpproxy"

	"github.com/rouse-vm/rouse/egress/nic"
)

// stream is a TCP connection with a guest or an origin.
type stream interface {
	net.Conn
	CloseWrite() error
}

// relay copies both ways until both have ended, passing on a half-close as one
// and a failure as a reset. The far end first gets taken, which was read from the guest.
func (f *flow) relay(guest, far stream, taken []byte) {
	proxy := tcpproxy.DialProxy{
		DialTimeout: -1, KeepAlivePeriod: -1,
		DialContext: func(context.Context, string, string) (net.Conn, error) { return side{watched{far, f}}, nil },
	}
	proxy.HandleConn(&tcpproxy.Conn{Conn: side{watched{guest, f}}, Peeked: taken})
}

// watched is a stream whose traffic is its flow's activity.
type watched struct {
	stream
	flow *flow
}

func (w watched) Read(p []byte) (int, error) {
	defer w.flow.touch()
	return w.stream.Read(p)
}

func (w watched) Write(p []byte) (int, error) {
	defer w.flow.touch()
	return w.stream.Write(p)
}

// side is a watched stream whose failure is its flow's end.
type side struct{ watched }

func (s side) Read(p []byte) (int, error) { return s.check(s.watched.Read(p)) }

func (s side) Write(p []byte) (int, error) { return s.check(s.watched.Write(p)) }

func (s side) check(n int, err error) (int, error) {
	if err != nil && !errors.Is(err, io.EOF) {
		s.flow.close()
	}
	return n, err
}

// Close leaves the stream to the flow.
func (side) Close() error { return nil }

// WriteTo implements io.WriterTo.
func (s side) WriteTo(w io.Writer) (int64, error) { return s.flow.pump(w, s) }

const (
	smallBuffer = 4 << 10
	tightBuffer = 16 << 10
	// largeBuffer is two of the largest segments that a guest takes.
	largeBuffer = 2 * (nic.MTU - 52)
)

var (
	smallBuffers = sync.Pool{New: func() any { return new([smallBuffer]byte) }}
	tightBuffers = sync.Pool{New: func() any { return new([tightBuffer]byte) }}
	largeBuffers = sync.Pool{New: func() any { return new([largeBuffer]byte) }}
)

// pump is io.Copy with a buffer that is large only while reads are, so that a
// download makes whole segments and a connection that trickles holds little.
func (f *flow) pump(w io.Writer, r io.Reader) (total int64, err error) {
	// move reports whether the read would have filled a small buffer.
	move := func(buffer []byte) (more bool) {
		var n int
		if n, err = r.Read(buffer); n > 0 {
			if _, failure := w.Write(buffer[:n]); failure != nil {
				err = failure
			}
		}
		total += int64(n)
		return err == nil && n >= smallBuffer
	}
	moveAll := func(buffer []byte) {
		for more := true; more; {
			more = move(buffer)
		}
	}
	small := smallBuffers.Get().(*[smallBuffer]byte)
	defer smallBuffers.Put(small)
	for err == nil {
		switch {
		case !move(small[:]):
		case f.tight:
			tight := tightBuffers.Get().(*[tightBuffer]byte)
			moveAll(tight[:])
			tightBuffers.Put(tight)
		default:
			large := largeBuffers.Get().(*[largeBuffer]byte)
			moveAll(large[:])
			largeBuffers.Put(large)
		}
	}
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return total, err
}
