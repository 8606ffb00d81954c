package sniff

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strconv"
	"strings"

	"golang.org/x/net/http/httpguts"
)

const (
	errNotHTTP      Error = "not an HTTP/1 request"
	errLongHead     Error = "a request head over 64 KiB"
	errBadHeader    Error = "a malformed header line"
	errNoHost       Error = "a request with no Host"
	errSeveralHosts Error = "a request with several hosts"
	errBadHost      Error = "a malformed Host"
	errBadLength    Error = "a request whose body has no certain length"
	errConnect      Error = "a CONNECT request"
)

const crlf = "\r\n"

// Request is the head of an HTTP/1 request.
type Request struct {
	Method string
	// Host has no port.
	Host string
	// Head is to be sent on. It is as the client wrote it, but with CRLF line ends,
	// and with no offer of HTTP/2, whose requests could name any host.
	Head []byte
	// Upgrades says that the client offers to switch protocols.
	Upgrades bool

	length  int64
	chunked bool
}

// ReadRequest reads a request's head. It returns io.EOF if r ends before one starts.
//
// net/http would mend a head that is framed in two ways, and hide that it did,
// while the origin gets the bytes as they were.
func ReadRequest(r *bufio.Reader) (*Request, error) {
	in := lines{r, MaxHead}
	first, err := in.next()
	for err == nil && first == "" {
		first, err = in.next()
	}
	if err != nil {
		return nil, err
	}
	method, rest, _ := strings.Cut(first, " ")
	target, version, _ := strings.Cut(rest, " ")
	if !httpguts.ValidHeaderFieldName(method) || target == "" || version != "HTTP/1.1" && version != "HTTP/1.0" ||
		strings.ContainsFunc(target, func(c rune) bool { return c < ' ' }) {
		return nil, errNotHTTP
	}
	if strings.EqualFold(method, http.MethodConnect) {
		return nil, errConnect
	}
	request := &Request{Method: method, Head: []byte(first + crlf)}
	var hosts, lengths, codings []string
	err = in.fields(func(name, value, line string) error {
		switch name {
		case "host":
			hosts = append(hosts, value)
		case "content-length":
			lengths = append(lengths, value)
		case "transfer-encoding":
			codings = append(codings, value)
		case "upgrade":
			if offer := strings.ToLower(value); strings.Contains(offer, "h2") || strings.Contains(offer, "http/") || strings.Contains(offer, "tls") {
				return nil
			}
			request.Upgrades = true
		}
		request.Head = append(append(request.Head, line...), crlf...)
		return nil
	})
	if err != nil {
		return nil, err
	}
	request.Head = append(request.Head, crlf...)
	if request.Host, err = onlyHost(hosts, target); err != nil {
		return nil, err
	}
	return request, request.frame(lengths, codings, version)
}

func onlyHost(hosts []string, target string) (string, error) {
	if len(hosts) == 0 || hosts[0] == "" {
		return "", errNoHost
	}
	if len(hosts) > 1 {
		return "", errSeveralHosts
	}
	host, port, _ := strings.Cut(hosts[0], ":")
	if host == "" || strings.Trim(port, "0123456789") != "" {
		return "", errBadHost
	}
	// An origin prefers the host of an absolute target to the header.
	if target[0] != '/' && target != "*" {
		if u, err := url.Parse(target); err != nil || u.User != nil || !strings.EqualFold(u.Hostname(), host) {
			return "", errSeveralHosts
		}
	}
	return host, nil
}

func (q *Request) frame(lengths, codings []string, version string) error {
	switch {
	case len(lengths)+len(codings) > 1:
		return errBadLength
	case len(codings) == 1:
		if q.chunked = version == "HTTP/1.1" && strings.ToLower(codings[0]) == "chunked" && len(codings[0]) == len("chunked"); !q.chunked {
			return errBadLength
		}
	case len(lengths) == 1:
		length, err := strconv.ParseUint(lengths[0], 10, 63)
		if err != nil {
			return errBadLength
		}
		q.length = int64(length)
	}
	return nil
}

// CopyBody moves the request's body from r to w. Chunks are framed anew, so that
// the origin cannot find their end in another place.
func (q *Request) CopyBody(w io.Writer, r *bufio.Reader) error {
	if !q.chunked {
		_, err := io.CopyN(w, r, q.length)
		return err
	}
	chunks := httputil.NewChunkedWriter(w)
	if _, err := io.Copy(chunks, httputil.NewChunkedReader(r)); err != nil {
		return err
	}
	end := []byte("0" + crlf)
	in := lines{r, MaxHead}
	err := in.fields(func(name, _, line string) error {
		if !httpguts.ValidTrailerHeader(name) {
			return errBadHeader
		}
		end = append(append(end, line...), crlf...)
		return nil
	})
	if err == nil {
		_, err = w.Write(append(end, crlf...))
	}
	return err
}

// lines reads lines that end in CRLF or LF, up to a number of bytes in all.
type lines struct {
	r    *bufio.Reader
	left int
}

func (l *lines) next() (string, error) {
	var line []byte
	for {
		part, err := l.r.ReadSlice('\n')
		if l.left -= len(part); l.left < 0 {
			return "", errLongHead
		}
		line = append(line, part...)
		switch {
		case err == nil:
			return string(bytes.TrimSuffix(line[:len(line)-1], []byte("\r"))), nil
		case errors.Is(err, io.EOF) && len(line) > 0:
			return "", errNotHTTP
		case !errors.Is(err, bufio.ErrBufferFull):
			return "", err
		}
	}
}

// fields calls use, with the name in lower case, for each line up to an empty one.
func (l *lines) fields(use func(name, value, line string) error) error {
	for {
		line, err := l.next()
		if errors.Is(err, io.EOF) {
			return errNotHTTP
		}
		if err != nil || line == "" {
			return err
		}
		name, value, found := strings.Cut(line, ":")
		if !found || !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value) {
			return errBadHeader
		}
		if err := use(strings.ToLower(name), strings.Trim(value, " \t"), line); err != nil {
			return err
		}
	}
}
