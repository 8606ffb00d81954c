package ingress

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math"
	"net/http"
	"net/http/httputil"
	"sync"

	"github.com/rouse-vm/rouse/guest"
)

// What an app may send before its final status and header have ended.
const (
	maxResponseHeader = 256 << 10
	maxInterim        = 100
)

var (
	errHeaderTooLarge = fmt.Errorf("its header is larger than %d KiB", maxResponseHeader>>10)
	errTooManyInterim = fmt.Errorf("it sent more than %d interim responses", maxInterim)
	errBadStatus      = errors.New("its status is out of range")
)

var heads = sync.Pool{New: func() any { return new(bytes.Buffer) }}

// forwardHTTP1 makes one exchange with the app. Unless the request has a long body
// it all happens on the caller's goroutine, which is what http.Transport cannot do.
func forwardHTTP1(w http.ResponseWriter, r *request, pool *pool) error {
	if c := pool.takeAtOnce(r); c != nil {
		if err := exchangeHTTP1(w, r, pool, c); err == nil || !guest.Declined(err) || c.answered {
			return err
		}
	}
	c, err := pool.take(r.Context())
	if err != nil {
		return err
	}
	if err := r.checkRecall(); err != nil {
		pool.release(c, false)
		return err
	}
	return exchangeHTTP1(w, r, pool, c)
}

func exchangeHTTP1(w http.ResponseWriter, r *request, pool *pool, c *conn) error {
	reusable := false
	defer func() { pool.release(c, reusable) }()
	// When the caller hangs up, so do we, and the app can tell.
	unwatch := context.AfterFunc(r.Context(), c.close)
	defer unwatch()

	silence := newSilence(r, pool.answerWait, c.close)
	if err := sendRequest(c, r); err != nil {
		return silence.end(err)
	}
	var body *upload
	if r.streamed {
		body = startUpload(w, r, &http1Sink{r: r, conn: c}, silence)
	}
	defer body.stop()
	response, err := readResponse(w, r, pool, c, body)
	body.beforeHead()
	if err == nil && r.relayed && response.StatusCode == http.StatusMisdirectedRequest && response.Header[RelayHeader] != nil {
		err = ErrMisdirected
	}
	if err = silence.end(err); err != nil {
		return body.blame(err)
	}
	if response.StatusCode == http.StatusSwitchingProtocols {
		unwatch()
		return switchProtocols(w, r, response, c)
	}

	sendHead(w, r, response)
	// What has come is flushed whenever the app makes us wait. So a stream is never
	// delayed, and a response that came whole leaves in one write.
	flushed := false
	c.beforeWait = func() { flush(w); flushed = true }
	err = sendBody(w, r, response, func() {})
	c.beforeWait = nil
	if err != nil {
		return err
	}
	// Beyond HTTP/1 a head with no body stays one frame, as a gRPC error must.
	if flushed || !body.wasRead() && r.ProtoMajor == 1 {
		flush(w)
	}
	reusable = !response.Close && body.wasSent() && unwatch()
	return nil
}

func sendRequest(c *conn, r *request) error {
	head := heads.Get().(*bytes.Buffer)
	defer heads.Put(head)
	head.Reset()
	r.writeHead(head)
	n, err := c.stream.Write(head.Bytes())
	if err != nil && n == 0 {
		return &dialError{err}
	}
	return err
}

// http1Sink frames a streamed body as the head that was sent says.
type http1Sink struct {
	r     *request
	conn  *conn
	chunk bytes.Buffer
}

func (s *http1Sink) send(piece []byte, last bool) error {
	if s.r.ContentLength < 0 {
		// A chunk and its framing leave in one write.
		s.chunk.Reset()
		chunks := httputil.NewChunkedWriter(&s.chunk)
		_, _ = chunks.Write(piece)
		if last {
			_ = chunks.Close()
			_ = s.r.trailer().Write(&s.chunk)
			s.chunk.WriteString("\r\n")
		}
		piece = s.chunk.Bytes()
	}
	_, err := s.conn.stream.Write(piece)
	return err
}

func (s *http1Sink) abort() { s.conn.close() }

// readResponse reads up to the final response's body, and passes on interim ones.
func readResponse(w http.ResponseWriter, r *request, pool *pool, c *conn, body *upload) (*http.Response, error) {
	c.budget = maxResponseHeader
	defer func() { c.budget = math.MaxInt64 }()
	if _, err := c.reader.Peek(1); err != nil {
		if r.Context().Err() == nil {
			pool.noAnswer(c)
		}
		return nil, err
	}
	pool.answered(c)
	for range maxInterim + 1 {
		response, err := http.ReadResponse(c.reader, r.Request)
		switch {
		case err != nil && c.budget <= 0:
			return nil, errHeaderTooLarge
		case err != nil:
			return nil, err
		case response.StatusCode < 100:
			return nil, errBadStatus
		case response.StatusCode == http.StatusContinue:
			// Our server sends its own as soon as the body is read.
			body.proceed()
		case response.StatusCode >= 200 || response.StatusCode == http.StatusSwitchingProtocols:
			return response, nil
		case r.ProtoAtLeast(1, 1):
			sendInterim(w, r, response.StatusCode, response.Header)
		}
	}
	return nil, errTooManyInterim
}
