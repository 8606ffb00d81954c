package ingress

import (
	"context"
	"crypto/tls"
	"errors"
	"net/http"
	"strings"
	"syscall"
	"time"

	"github.com/rouse-vm/rouse/api"
)

// The failures of a Hop after which a request may go to another node.
var (
	// ErrMisdirected is a node's word, given with Misdirected, that it has not served the request.
	ErrMisdirected = errors.New("the node does not have that sandbox")
	// ErrUnreached is a failure to connect.
	ErrUnreached = errors.New("the node cannot be reached")
)

// Hop is a Relay's way to a node, for a router that has several to choose from.
type Hop struct{ pool *pool }

// NewHop connects to nothing until the first request. dial gives TLS over a connection
// that has a SyscallConn.
func NewHop(dial func(context.Context) (*tls.Conn, error)) *Hop {
	connect := func(ctx context.Context, _ time.Duration) (stream, error) {
		secured, err := dial(ctx)
		if err != nil {
			return nil, err
		}
		s := &linkStream{halfCloser: secured, tcp: secured.NetConn()}
		if s.socket, err = secured.NetConn().(syscall.Conn).SyscallConn(); err != nil {
			return nil, errors.Join(err, s.Close())
		}
		return s, nil
	}
	return &Hop{newPool(peer{connect: connect, portWait: nodeWait, node: true})}
}

// Onward is a request on its way to a node.
type Onward struct {
	w       http.ResponseWriter
	request *request
}

// NewOnward reads a short body ahead.
func NewOnward(w http.ResponseWriter, r *http.Request) (Onward, error) {
	request, err := newRequest(r)
	if err != nil {
		return Onward{}, err
	}
	request.relayed = true
	// What the caller says to Rouse is for the node to read.
	for name, values := range r.Header {
		if strings.HasPrefix(name, "Rouse-") {
			request.header[name] = values
		}
	}
	return Onward{w, request}, nil
}

// Streams reports whether the body is read only as it is sent, and so can be sent only once.
func (o Onward) Streams() bool { return o.request.streamed }

// Send makes one exchange, with word as the RelayHeader. After ErrUnreached the request
// may be sent again, and after ErrMisdirected too unless it Streams.
func (o Onward) Send(to *Hop, word string) error {
	o.request.header[RelayHeader] = []string{word}
	err := forwardHTTP1(o.w, o.request, to.pool)
	if _, undelivered := errors.AsType[*dialError](err); undelivered {
		return errors.Join(ErrUnreached, err)
	}
	return err
}

// Misdirected answers a request from a Hop that another node should have had. No app
// can give this answer, since the field is taken from its responses.
func Misdirected(w http.ResponseWriter) {
	w.Header().Set(RelayHeader, "elsewhere")
	w.WriteHeader(http.StatusMisdirectedRequest)
}

// AbortIfCut breaks the caller's connection if err came too late for a status, which
// keeps a part from passing for the whole.
func AbortIfCut(r *http.Request, err error) {
	if r.Context().Err() != nil || errors.Is(err, errCut) {
		panic(http.ErrAbortHandler)
	}
}

// WriteProblem answers as the router does, with a page for a browser.
func WriteProblem(w http.ResponseWriter, r *http.Request, problem *api.Error) {
	writeProblem(w, r, problem)
}

// Lead reads a request's Host as the ID or name of a sandbox, or else as what may be
// a custom domain.
func (d Domain) Lead(host string) (ref, custom string) {
	if ref, _, ok := d.split(host); ok {
		return ref, ""
	}
	return "", hostName(host)
}
