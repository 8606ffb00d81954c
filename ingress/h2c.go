package ingress

import (
	"bytes"
	"context"
	"errors"
	"io"
	"maps"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"strings"

	"golang.org/x/net/http2"
)

// maxRefusals is how often an app may say that it did not take a request.
const maxRefusals = 3

// forwardH2C makes one exchange with an app that speaks cleartext HTTP/2.
func forwardH2C(w http.ResponseWriter, r *request, pool *pool) error {
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	response, body, err := exchangeH2C(ctx, cancel, w, r, pool)
	defer body.stop()
	body.beforeHead()
	if err != nil {
		return body.blame(err)
	}
	defer response.Body.Close()
	if response.StatusCode < 200 || response.StatusCode > 999 {
		return errBadStatus
	}
	switch {
	case r.ProtoMajor > 1:
	case len(response.Trailer) > 0, r.isGRPC() && response.ContentLength > 0:
		// HTTP/1 cannot carry both a length and a trailer, which gRPC never announces.
		delete(response.Header, "Content-Length")
	case r.isGRPC() && response.ContentLength == 0:
		// This tells a router in front that the head is all there is.
		response.Header.Set("Content-Length", "0")
	}
	sendHead(w, r, response)
	err = sendBody(w, r, response, func() {
		// A gRPC error with no body has to stay a single frame.
		if response.ContentLength != 0 || r.ProtoMajor == 1 {
			flush(w)
		}
	})
	if err == nil && r.ProtoMajor == 1 {
		// This renews the server's write deadline, which a long silence has let pass.
		flush(w)
	}
	return err
}

// exchangeH2C does not leave retries to http.Transport, which also makes them after
// errors that can follow delivery.
func exchangeH2C(ctx context.Context, cancel func(), w http.ResponseWriter, r *request, pool *pool) (*http.Response, *upload, error) {
	for refusals := 0; ; refusals++ {
		client, err := pool.reserveH2C(ctx)
		if err != nil {
			return nil, nil, err
		}
		if err := r.checkRecall(); err != nil {
			client.Release()
			return nil, nil, err
		}
		silence := newSilence(r, pool.answerWait, cancel)
		out, body := h2cRequest(ctx, w, r, silence)
		response, err := client.RoundTrip(out)
		err = silence.end(err)
		if err == nil || r.streamed || refusals == maxRefusals || !notTaken(err) {
			return response, body, err
		}
	}
}

// notTaken reports whether HTTP/2 guarantees that the app did not act on a request,
// as when it is retiring the connection. net/http exports neither of the two errors
// that are known by their text.
func notTaken(err error) bool {
	reset, wasReset := errors.AsType[http2.StreamError](err)
	return wasReset && reset.Code == http2.ErrCodeRefusedStream ||
		err.Error() == "http2: Transport received Server's graceful shutdown GOAWAY" ||
		err.Error() == "http2: client conn not usable"
}

// h2cRequest returns the request to send, and starts the upload of a streamed body.
func h2cRequest(ctx context.Context, w http.ResponseWriter, r *request, silence *silence) (*http.Request, *upload) {
	target := &url.URL{Opaque: r.target}
	if strings.HasPrefix(r.target, "//") {
		// As Opaque it would be read as a host.
		*target = *r.URL
	}
	target.Scheme, target.Host = "http", "sandbox"
	out := &http.Request{Method: r.Method, URL: target, Host: r.Host, Header: maps.Clone(r.header), ContentLength: r.ContentLength}
	if _, named := out.Header["User-Agent"]; !named {
		out.Header["User-Agent"] = nil // or net/http would add its own
	}
	if !r.streamed {
		if len(r.small) > 0 {
			out.Body = io.NopCloser(bytes.NewReader(r.small))
		}
		return out.WithContext(ctx), nil
	}
	to := &h2cSink{r: r, trailer: r.trailer()}
	out.Body, to.pipe = io.Pipe()
	out.Trailer = to.trailer
	body := startUpload(w, r, to, silence)
	return out.WithContext(httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{Got100Continue: body.proceed})), body
}

// h2cSink feeds the body of a request that net/http is sending.
type h2cSink struct {
	r       *request
	pipe    *io.PipeWriter
	trailer http.Header
}

func (s *h2cSink) send(piece []byte, last bool) error {
	// Even an empty write waits for a reader, so the head has gone before the
	// trailer that it names is changed.
	if _, err := s.pipe.Write(piece); err != nil || !last {
		return err
	}
	for name := range s.trailer {
		s.trailer[name] = s.r.Trailer[name]
	}
	return s.pipe.Close()
}

func (s *h2cSink) abort() { s.pipe.CloseWithError(io.ErrUnexpectedEOF) }
