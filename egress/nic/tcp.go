package nic

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"syscall"

	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/adapters/gonet"
	"gvisor.dev/gvisor/pkg/tcpip/network/ipv4"
	"gvisor.dev/gvisor/pkg/tcpip/transport/tcp"
	"gvisor.dev/gvisor/pkg/waiter"
)

// Request is a SYN from the guest that has had no answer yet.
type Request struct {
	Ends
	pending *tcp.ForwarderRequest
	stack   *tcpStack
}

func (s *tcpStack) newRequest(r *tcp.ForwarderRequest) *Request {
	id := r.ID()
	return &Request{Ends{
		netip.AddrPortFrom(toAddr(id.RemoteAddress), id.RemotePort),
		netip.AddrPortFrom(toAddr(id.LocalAddress), id.LocalPort),
	}, r, s}
}

// Refuse answers with a reset, unless the request has been answered.
func (r *Request) Refuse() { r.complete(true) }

func (r *Request) complete(reset bool) {
	if r.pending != nil {
		r.pending.Complete(reset)
		r.pending = nil
	}
}

// Accept completes the handshake.
func (r *Request) Accept() (*Conn, error) {
	defer r.complete(false)
	queue := new(waiter.Queue)
	endpoint, err := r.pending.CreateEndpoint(queue)
	if err != nil {
		return nil, errors.New(err.String())
	}
	return r.stack.newConn(endpoint, queue), nil
}

// Dial connects to the guest's port from the address from. If nothing listens
// there, the error is syscall.ECONNREFUSED.
func (n *NIC) Dial(ctx context.Context, from netip.Addr, port uint16) (*Conn, error) {
	s := n.stack()
	if s == nil {
		return nil, net.ErrClosed
	}
	queue := new(waiter.Queue)
	endpoint, err := s.NewEndpoint(tcp.ProtocolNumber, ipv4.ProtocolNumber, queue)
	if err != nil {
		return nil, errors.New(err.String())
	}
	entry, settled := waiter.NewChannelEntry(waiter.WritableEvents)
	queue.EventRegister(&entry)
	defer queue.EventUnregister(&entry)
	guest := n.handler.Address()
	if err = endpoint.Bind(tcpip.FullAddress{NIC: card, Addr: fromAddr(from)}); err == nil {
		err = endpoint.Connect(tcpip.FullAddress{NIC: card, Addr: fromAddr(guest), Port: port})
	}
	if _, started := err.(*tcpip.ErrConnectStarted); started {
		select {
		case <-settled:
			err = endpoint.LastError()
		case <-ctx.Done():
			err = &tcpip.ErrTimeout{}
		}
	}
	if err != nil {
		endpoint.Close()
		if _, refused := err.(*tcpip.ErrConnectionRefused); refused {
			return nil, syscall.ECONNREFUSED
		}
		return nil, errors.New(err.String())
	}
	return s.newConn(endpoint, queue), nil
}

// Conn is a TCP connection with the guest. One goroutine at a time may write to it.
type Conn struct {
	*gonet.TCPConn
	endpoint tcpip.Endpoint
	queue    *waiter.Queue
	stack    *tcpStack
	// sendSize is the most that may wait for the guest.
	sendSize int64
	// recent counts the bytes of the latest writes, and earlier those of the writeBatch before them.
	writes          int
	recent, earlier int64
}

func (s *tcpStack) newConn(endpoint tcpip.Endpoint, queue *waiter.Queue) *Conn {
	return &Conn{TCPConn: gonet.NewTCPConn(queue, endpoint), endpoint: endpoint, queue: queue, stack: s, sendSize: bufferSize, earlier: bufferSize}
}

// Shrink gives a new connection smaller buffers.
func (c *Conn) Shrink() {
	c.sendSize = bufferSize / 4
	c.endpoint.SocketOptions().SetReceiveBufferSize(bufferSize/4, true)
}

// writeBatch is half of the most writes that may wait for the guest.
const writeBatch = 128

// Write bounds the number of waiting writes too. The stack keeps each as a segment of
// some hundred bytes and counts only its payload, so tiny ones would fit by the
// thousand. The buffer therefore holds no more than the last writes brought.
func (c *Conn) Write(p []byte) (int, error) {
	if c.writes == writeBatch {
		c.writes, c.earlier, c.recent = 0, c.recent, 0
	}
	c.writes++
	c.recent += int64(len(p))
	limit := c.sendSize
	if c.earlier+c.recent > 2*wideBuffer && c.stack.widen(c) {
		limit = wideBuffer
	}
	if options, size := c.endpoint.SocketOptions(), min(c.earlier+c.recent, limit); size != options.GetSendBufferSize() {
		options.SetSendBufferSize(size, true)
	}
	return c.TCPConn.Write(p)
}

// Reset drops what is unsent, and resets the connection if it is still open.
func (c *Conn) Reset() {
	if !c.ended() {
		c.endpoint.Abort()
	}
	c.endpoint.Close()
}

func (c *Conn) ended() bool { return c.endpoint.Readiness(waiter.EventHUp)&waiter.EventHUp != 0 }

// Wait returns when both sides have closed and the guest has all that was
// written, or when the connection is reset.
func (c *Conn) Wait() {
	entry, changed := waiter.NewChannelEntry(waiter.EventHUp)
	c.queue.EventRegister(&entry)
	defer c.queue.EventUnregister(&entry)
	for !c.ended() {
		<-changed
	}
}
