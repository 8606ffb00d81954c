package api

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/coder/websocket"
)

const (
	connectTimeout = 10 * time.Second
	// answerTimeout is generous because an image is converted between the end of
	// its upload and the answer. Callers set tighter limits through the context.
	answerTimeout   = 30 * time.Minute
	maxReplyBytes   = 256 << 20
	maxProblemBytes = 1 << 20
)

// Client calls a Rouse server. It is safe for concurrent use. When the server
// refuses a call or cannot be reached, the error's chain holds an *Error.
type Client struct {
	base  string
	token string
	http  *http.Client
}

// NewClient returns a client for the API at baseURL, such as http://127.0.0.1:7070.
func NewClient(baseURL, token string) (*Client, error) {
	base, err := url.Parse(strings.TrimSpace(baseURL))
	if err != nil || base.Scheme != "http" && base.Scheme != "https" || base.Host == "" ||
		base.User != nil || base.RawQuery != "" || base.Fragment != "" {
		return nil, errors.New("the API address must be a plain URL like http://127.0.0.1:7070")
	}
	return &Client{
		base:  strings.TrimRight(base.String(), "/"),
		token: strings.TrimSpace(token),
		http: &http.Client{
			// Following a redirect could turn a POST into a GET, which would look like success.
			CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
			Transport: &http.Transport{
				Proxy:                 http.ProxyFromEnvironment,
				DialContext:           (&net.Dialer{Timeout: connectTimeout}).DialContext,
				TLSHandshakeTimeout:   connectTimeout,
				ExpectContinueTimeout: connectTimeout,
				ResponseHeaderTimeout: answerTimeout,
				IdleConnTimeout:       30 * time.Second,
				MaxIdleConnsPerHost:   16,
				DisableCompression:    true,
			},
		},
	}, nil
}

// URL is the address of the API.
func (c *Client) URL() string { return c.base }

// Close closes the client's idle connections.
func (c *Client) Close() { c.http.CloseIdleConnections() }

// request is one call to the API.
type request struct {
	method         string
	path           string // from route
	query          url.Values
	idempotencyKey string
	body           io.Reader
	contentType    string
	// streamed holds the body back until the server asks for it, so that a refusal
	// arrives as a problem and not as a broken pipe.
	streamed bool
}

// route fills each %s of a path with an escaped segment.
func route(format string, segments ...string) string {
	escaped := make([]any, len(segments))
	for i, segment := range segments {
		// An unescaped ".." would name another resource.
		escaped[i] = strings.ReplaceAll(url.PathEscape(segment), ".", "%2E")
	}
	return fmt.Sprintf(format, escaped...)
}

// withStream gives r a body of unknown length.
func (r request) withStream(contentType string, body io.Reader) request {
	r.body, r.contentType, r.streamed = io.NopCloser(body), contentType, true
	return r
}

func (c *Client) address(path string, query url.Values) (string, error) {
	switch {
	case strings.Contains(path+"/", "//"):
		return "", Errorf(CodeInvalid, "a name or ID is empty")
	case len(query) == 0:
		return c.base + path, nil
	default:
		return c.base + path + "?" + query.Encode(), nil
	}
}

func (c *Client) header() http.Header {
	return http.Header{"Authorization": {"Bearer " + c.token}}
}

// send makes a request and returns a successful response, whose body the caller closes.
func (c *Client) send(ctx context.Context, r request) (*http.Response, error) {
	address, err := c.address(r.path, r.query)
	if err != nil {
		return nil, err
	}
	req, err := http.NewRequestWithContext(ctx, r.method, address, r.body)
	if err != nil {
		return nil, err
	}
	req.Header = c.header()
	if r.contentType != "" {
		req.Header.Set("Content-Type", r.contentType)
	}
	if r.idempotencyKey != "" {
		req.Header.Set("Idempotency-Key", r.idempotencyKey)
	}
	if r.streamed {
		req.Header.Set("Expect", "100-continue")
	}
	resp, err := c.http.Do(req)
	if err != nil {
		return nil, c.unreachable(ctx, err)
	}
	if resp.StatusCode >= http.StatusMultipleChoices {
		defer resp.Body.Close()
		return nil, c.problemFrom(resp)
	}
	return resp, nil
}

// do makes a request whose reply has no body.
func (c *Client) do(ctx context.Context, r request) error {
	resp, err := c.send(ctx, r)
	if err != nil {
		return err
	}
	return resp.Body.Close()
}

// call makes a request and decodes its JSON reply.
func call[Rep any](ctx context.Context, c *Client, r request) (Rep, error) {
	var reply Rep
	resp, err := c.send(ctx, r)
	if err != nil {
		return reply, err
	}
	defer resp.Body.Close()
	data, err := io.ReadAll(io.LimitReader(resp.Body, maxReplyBytes))
	if err != nil {
		return reply, c.unreachable(ctx, err)
	}
	if err := json.Unmarshal(data, &reply); err != nil {
		return reply, fmt.Errorf("%s did not answer like a Rouse API: %w", c.base, err)
	}
	return reply, nil
}

// callWith is call with a JSON body.
func callWith[Rep, Req any](ctx context.Context, c *Client, r request, body Req) (Rep, error) {
	data, err := encode(body)
	if err != nil {
		var none Rep
		return none, err
	}
	r.body, r.contentType = bytes.NewReader(data), "application/json"
	return call[Rep](ctx, c, r)
}

// encode is json.Marshal, except that it refuses bytes that are not UTF-8. Marshal
// replaces those with an escape that it writes for nothing else.
func encode[Req any](body Req) ([]byte, error) {
	data, err := json.Marshal(body)
	if bytes.Contains(bytes.ReplaceAll(data, []byte(`\\`), nil), []byte(`\ufffd`)) {
		return nil, Errorf(CodeInvalid, "an argument or a value is not UTF-8 text")
	}
	return data, err
}

// dial opens a WebSocket. ctx bounds only the handshake.
func (c *Client) dial(ctx context.Context, path string, query url.Values) (*websocket.Conn, error) {
	address, err := c.address(path, query)
	if err != nil {
		return nil, err
	}
	options := &websocket.DialOptions{HTTPClient: c.http, HTTPHeader: c.header()}
	conn, resp, err := websocket.Dial(ctx, address, options) //nolint:bodyclose // Dial owns the body.
	switch {
	case err == nil:
		return conn, nil
	case resp != nil && resp.StatusCode >= http.StatusMultipleChoices:
		return nil, c.problemFrom(resp)
	default:
		return nil, c.unreachable(ctx, err)
	}
}

// unreachable describes a call that got no answer, and keeps its cause in the chain.
func (c *Client) unreachable(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if wrapped, ok := errors.AsType[*url.Error](err); ok {
		err = wrapped.Err
	}
	return fmt.Errorf("%w: %w", Errorf(CodeUnavailable, "no answer from %s", c.base), err)
}

// problemFrom reads a refusal, which may come from a proxy and not from Rouse.
func (c *Client) problemFrom(resp *http.Response) *Error {
	var problem Error
	if err := json.NewDecoder(io.LimitReader(resp.Body, maxProblemBytes)).Decode(&problem); err == nil && problem.Code != "" {
		return &problem
	}
	foreign := Errorf(CodeUnavailable, "%s answered %s, and not like a Rouse API", c.base, resp.Status)
	foreign.Status, foreign.Title = resp.StatusCode, http.StatusText(resp.StatusCode)
	return foreign
}
