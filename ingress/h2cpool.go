package ingress

import (
	"context"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/rouse-vm/rouse/guest"
)

// h2cIdleLimit can be long: HTTP/2 says which requests a closing connection took.
const h2cIdleLimit = time.Minute

// h2cConns are a pool's HTTP/2 connections, which requests share.
type h2cConns struct {
	mu  sync.Mutex
	all []h2cConn
}

type h2cConn struct {
	client *http.ClientConn
	stream *guest.Stream
}

// reserveH2C returns a connection with room for one request, which the caller must make.
func (p *pool) reserveH2C(ctx context.Context) (*http.ClientConn, error) {
	client := p.h2c.reserve()
	if client != nil {
		return client, nil
	}
	stream, err := p.dial(ctx, func() bool { client = p.h2c.reserve(); return client != nil })
	if stream == nil {
		return client, err
	}
	if client, err = newH2CClient(ctx, stream); err == nil {
		err = client.Reserve()
	}
	if err != nil {
		_ = stream.Close()
		return nil, err
	}
	p.h2c.mu.Lock()
	defer p.h2c.mu.Unlock()
	p.h2c.all = append(p.h2c.all, h2cConn{client, stream.(*guest.Stream)})
	return client, nil
}

func (cs *h2cConns) reserve() *http.ClientConn {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	// A stream knows that it was cut before its client does.
	cs.all = slices.DeleteFunc(cs.all, func(c h2cConn) bool {
		select {
		case <-c.stream.Done():
			return true
		default:
			return false
		}
	})
	for _, c := range cs.all {
		if c.client.Reserve() == nil {
			return c.client
		}
	}
	return nil
}

func newH2CClient(ctx context.Context, stream net.Conn) (*http.ClientConn, error) {
	var protocols http.Protocols
	protocols.SetUnencryptedHTTP2(true)
	transport := &http.Transport{
		Protocols:              &protocols,
		DisableCompression:     true,
		MaxResponseHeaderBytes: maxResponseHeader,
		IdleConnTimeout:        h2cIdleLimit,
		HTTP2:                  &http.HTTP2Config{MaxReceiveBufferPerStream: 256 << 10, MaxReadFrameSize: 64 << 10},
		DialContext:            func(context.Context, string, string) (net.Conn, error) { return stream, nil },
	}
	return transport.NewClientConn(ctx, "http", "sandbox:80")
}
