package ingress

import (
	"bytes"
	"context"
	"io"
	"maps"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"
)

// h2cIdleLimit can be long: HTTP/2 says which requests a closing connection took.
const h2cIdleLimit = time.Minute

// newH2CTransport returns a client of a pool's port. It sends a request again only
// when the app has said that it did not take it.
func newH2CTransport(p *pool) *http.Transport {
	var protocols http.Protocols
	protocols.SetUnencryptedHTTP2(true)
	return &http.Transport{
		Protocols:              &protocols,
		DisableCompression:     true,
		MaxResponseHeaderBytes: maxResponseHeader,
		IdleConnTimeout:        h2cIdleLimit,
		ExpectContinueTimeout:  continueWait,
		HTTP2:                  &http.HTTP2Config{MaxReceiveBufferPerStream: 256 << 10, MaxReadFrameSize: 64 << 10},
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			c, err := p.connect(ctx, func() *conn { return nil })
			if err != nil {
				return nil, err
			}
			return c.stream, nil
		},
	}
}

// forwardH2C makes one exchange with an app that speaks cleartext HTTP/2.
func forwardH2C(w http.ResponseWriter, r *request, pool *pool) error {
	if r.streamed {
		_ = http.NewResponseController(w).EnableFullDuplex()
	}
	response, err := pool.h2c().RoundTrip(h2cRequest(r))
	if r.streamed && r.ProtoMajor == 1 {
		// The transport may still be reading the body when we return.
		w.Header().Set("Connection", "close")
	}
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode < 200 || response.StatusCode > 999 {
		return errBadStatus
	}
	if len(response.Trailer) > 0 {
		// HTTP/1 cannot carry both a length and a trailer.
		delete(response.Header, "Content-Length")
	}
	sendHead(w, response)
	return sendBody(w, response, func() {
		// A gRPC error with no body has to stay a single frame.
		if response.ContentLength != 0 {
			flush(w)
		}
	})
}

func h2cRequest(r *request) *http.Request {
	target := &url.URL{Scheme: "http", Host: "sandbox", Opaque: r.target}
	if strings.HasPrefix(r.target, "//") {
		// As Opaque it would be read as a host.
		target.Opaque, target.Path, target.RawPath, target.RawQuery = "", r.URL.Path, r.URL.RawPath, r.URL.RawQuery
	}
	out := &http.Request{Method: r.Method, URL: target, Host: r.Host, Header: maps.Clone(r.header), ContentLength: r.ContentLength}
	if _, named := out.Header["User-Agent"]; !named {
		out.Header["User-Agent"] = nil // or net/http would add its own
	}
	switch {
	case r.streamed:
		out.Trailer = r.trailer()
		out.Body = io.NopCloser(&trailingBody{r, out.Trailer})
	case len(r.small) > 0:
		out.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(r.small)), nil }
		out.Body, _ = out.GetBody()
	}
	return out.WithContext(r.Context())
}

// trailingBody is a client's body that fills in a trailer when it ends.
type trailingBody struct {
	from    *request
	trailer http.Header
}

func (b *trailingBody) Read(p []byte) (int, error) {
	n, err := b.from.Body.Read(p)
	if err == io.EOF {
		for name := range b.trailer {
			b.trailer[name] = b.from.Trailer[name]
		}
	} else if err != nil {
		err = badBody(err)
	}
	return n, err
}
