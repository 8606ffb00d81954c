package ingress

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"maps"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/rouse-vm/rouse/api"
)

// maxSmallBody is the largest body that is read ahead and sent with its head.
// Each write to a guest costs it a wake-up.
const maxSmallBody = 32 << 10

// request is a client's request as the app is to get it.
type request struct {
	*http.Request
	// target is the path and query, byte for byte.
	target string
	// header has the client's end-to-end fields, and ours.
	header http.Header
	// upgrade is the protocol that the client asks to switch to, if any.
	upgrade string
	// The body is either all in small, or streamed from Body.
	small    []byte
	streamed bool
	// relayed is set on the way to a node, whose answer is the router's own.
	relayed bool
	// lease, if not nil, is one that the request can give back, to be held again.
	lease Lease
}

// checkRecall comes between a wait and the delivery. A request that is delivered during a
// drain has only what is left of that, and none at all once the app is frozen.
func (r *request) checkRecall() error {
	if r.lease != nil && r.lease.Recalled() {
		return &dialError{errRecalled}
	}
	return nil
}

func newRequest(r *http.Request) (*request, error) {
	// HTTP/2 lets through methods and targets that would break an HTTP/1 request line.
	if r.Method == http.MethodConnect || !httpguts.ValidHeaderFieldName(r.Method) {
		return nil, api.Invalid("method", "must be an HTTP token other than CONNECT")
	}
	if r.URL.Opaque != "" {
		return nil, api.Invalid("target", "must be a path, or a URL with a host")
	}
	if r.ProtoMajor == 3 && r.ContentLength < 0 {
		r = withKnownAbsence(r)
	}
	out := &request{Request: r, target: r.RequestURI, header: forwardedHeader(r), upgrade: upgradeOf(r)}
	if !strings.HasPrefix(out.target, "/") {
		out.target = r.URL.RequestURI()
	}
	out.target = strings.ReplaceAll(out.target, " ", "%20")
	if out.upgrade != "" {
		out.header["Connection"], out.header["Upgrade"] = []string{"Upgrade"}, []string{out.upgrade}
	}
	switch {
	case r.ContentLength == 0:
	case r.ContentLength < 0 || r.ContentLength > maxSmallBody || out.expectsContinue():
		out.streamed = true
	default:
		out.small = make([]byte, r.ContentLength)
		if _, err := io.ReadFull(r.Body, out.small); err != nil {
			return nil, badBody(err)
		}
	}
	return out, nil
}

// withKnownAbsence finds out whether a request that seldom has a body has none.
// HTTP/3 does not say so in its head, and many apps refuse a chunked GET.
func withKnownAbsence(r *http.Request) *http.Request {
	if !slices.Contains([]string{http.MethodGet, http.MethodHead, http.MethodDelete, http.MethodOptions}, r.Method) {
		return r
	}
	known, body := *r, bufio.NewReader(r.Body)
	if _, err := body.Peek(1); errors.Is(err, io.EOF) {
		known.ContentLength = 0
	}
	known.Body = struct {
		io.Reader
		io.Closer
	}{body, r.Body}
	return &known
}

func (r *request) isGRPC() bool {
	return strings.HasPrefix(r.Header.Get("Content-Type"), "application/grpc")
}

func badBody(err error) error {
	return api.Invalid("body", "cannot be read to its end: %v", err)
}

func (r *request) expectsContinue() bool {
	return httpguts.HeaderValuesContainsToken(r.Header["Expect"], "100-continue")
}

// upgradeOf ignores an upgrade to h2c, as HTTP allows. Later requests would pass
// through it unseen, with their tokens and any X-Forwarded-* that they chose.
func upgradeOf(r *http.Request) string {
	if r.ProtoMajor != 1 || r.ContentLength != 0 ||
		!httpguts.HeaderValuesContainsToken(r.Header["Connection"], "upgrade") ||
		httpguts.HeaderValuesContainsToken(r.Header["Upgrade"], "h2c") {
		return ""
	}
	return r.Header.Get("Upgrade")
}

func forwardedHeader(r *http.Request) http.Header {
	header := make(http.Header, len(r.Header)+3)
	for name, values := range r.Header {
		if !hopByHop(name, r.Header["Connection"]) && !reserved(name) {
			header[name] = values
		}
	}
	if httpguts.HeaderValuesContainsToken(r.Header["Te"], "trailers") {
		header["Te"] = []string{"trailers"}
	}
	if client, _, err := net.SplitHostPort(r.RemoteAddr); err == nil {
		header["X-Forwarded-For"] = []string{client}
	}
	header["X-Forwarded-Host"] = []string{r.Host}
	header["X-Forwarded-Proto"] = []string{"http"}
	if r.TLS != nil {
		header["X-Forwarded-Proto"][0] = "https"
	}
	return header
}

// hopByHop reports whether a field is about one connection, and so is not passed on.
func hopByHop(name string, connection []string) bool {
	switch name {
	case "Connection", "Keep-Alive", "Proxy-Connection", "Te", "Trailer", "Transfer-Encoding", "Upgrade":
		return true
	}
	return httpguts.HeaderValuesContainsToken(connection, name)
}

// reserved reports whether a client's field is kept from the app: the token, and
// what only the router may say. CGI and its heirs read _ and . in a name as -.
func reserved(name string) bool {
	if strings.ContainsAny(name, "_.") {
		name = http.CanonicalHeaderKey(strings.ReplaceAll(strings.ReplaceAll(name, "_", "-"), ".", "-"))
	}
	return name == TokenHeader || name == RelayHeader || name == "Forwarded" || strings.HasPrefix(name, "X-Forwarded-")
}

// trailer returns the client's trailer fields. They have values once Body has ended.
func (r *request) trailer() http.Header {
	trailer := maps.Clone(r.Trailer)
	maps.DeleteFunc(trailer, func(name string, _ []string) bool { return reserved(name) })
	return trailer
}

// writeHead writes the request in HTTP/1.1, up to any streamed body. Request.Write
// would spell the target its own way, and send the body apart from the head.
func (r *request) writeHead(b *bytes.Buffer) {
	for _, part := range [...]string{r.Method, " ", r.target, " HTTP/1.1\r\nHost: ", r.Host, "\r\n"} {
		b.WriteString(part)
	}
	// The framing follows what is really sent, whatever the fields said.
	_, hadLength := r.Header["Content-Length"]
	delete(r.header, "Content-Length")
	_ = r.header.Write(b)
	switch {
	case r.ContentLength < 0:
		b.WriteString("Transfer-Encoding: chunked\r\n")
		if names := slices.Sorted(maps.Keys(r.trailer())); len(names) > 0 {
			_ = http.Header{"Trailer": {strings.Join(names, ", ")}}.Write(b)
		}
	case r.ContentLength > 0 || hadLength:
		b.WriteString("Content-Length: " + strconv.FormatInt(r.ContentLength, 10) + "\r\n")
	}
	b.WriteString("\r\n")
	b.Write(r.small)
}
