package egress

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"time"

	"github.com/rouse-vm/rouse/egress/nic"
	"github.com/rouse-vm/rouse/egress/policy"
)

// Connect implements nic.Handler. Where the address decides, the far end is
// dialled before the guest is answered, so that it sees what it would see on a
// wire: a refusal, or a server that speaks first.
func (s *sandbox) Connect(request *nic.Request) {
	defer request.Refuse()
	f, verdict := s.open(policy.TCP, request.Ends)
	if f == nil {
		return
	}
	defer f.close()

	var serve func(guest *nic.Conn)
	switch {
	case verdict.Reason == policy.ReasonResolver:
		serve = f.serveDNS
	case verdict.Reason == policy.ReasonMetadata:
		serve = f.serveMetadata
	case verdict.Action == policy.Depends && f.Remote.Port() == policy.PortHTTP:
		serve = f.proxyHTTP
	case verdict.Action == policy.Depends:
		serve = f.proxyTLS
	case verdict.Reason == policy.ReasonPeer:
		peer, err := f.dialPeer()
		if err != nil {
			f.fail(err)
			return
		}
		f.fit(peer)
		serve = func(guest *nic.Conn) {
			f.relay(guest, peer, nil)
			peer.Wait()
		}
	default:
		origin, err := f.dial(f.Remote, dialTime)
		if err != nil {
			f.fail(err)
			return
		}
		f.own(func() { reset(origin) })
		serve = func(guest *nic.Conn) {
			f.relay(guest, origin, nil)
			origin.Close()
		}
	}

	guest, err := request.Accept()
	if err != nil || !f.own(guest.Reset) {
		return
	}
	f.fit(guest)
	serve(guest)
	// The connection counts against the limit for as long as it holds memory.
	_ = guest.CloseWrite()
	guest.Wait()
}

func (f *flow) fit(conn *nic.Conn) {
	if f.tight {
		conn.Shrink()
	}
}

// dial connects to an address that the flow has been allowed.
func (f *flow) dial(to netip.AddrPort, limit time.Duration) (*net.TCPConn, error) {
	ctx, cancel := context.WithTimeout(f.ctx, limit)
	defer cancel()
	// The idle sweep does the work of keep-alives.
	dialer := net.Dialer{KeepAlive: -1}
	conn, err := dialer.DialTCP(ctx, "tcp4", netip.AddrPort{}, to)
	if failure, ok := errors.AsType[*net.OpError](err); ok {
		return nil, failure.Err
	}
	return conn, err
}

// reset closes conn so that the origin cannot take what it has for the whole.
func reset(conn *net.TCPConn) {
	if conn.SetLinger(0) == nil {
		conn.Close()
	}
}
