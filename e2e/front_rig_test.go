package e2e

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/coder/websocket"
	"github.com/quic-go/quic-go"
	"github.com/quic-go/quic-go/http3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	pb "google.golang.org/grpc/interop/grpc_testing"

	"github.com/rouse-vm/rouse/internal/testbed"
	"github.com/rouse-vm/rouse/internal/textfile"
)

// callerIP is where an entrance's clients connect from. Proxies are at 127.0.0.1.
const callerIP = "127.0.0.9"

// entrance is one way to a server's sandboxes, for the test that it was made in.
type entrance struct {
	*testbed.T
	t *testing.T
	// address is dialled, whatever the host name.
	address, domain string
	// rootFile is empty for plain HTTP.
	rootFile string
}

func (e entrance) in(t *testing.T) entrance {
	t.Helper()
	e.T, e.t = e.For(t), t
	return e
}

func tcpPort(address string) int {
	_, text, _ := net.SplitHostPort(address)
	port, _ := strconv.Atoi(text)
	return port
}

func (e entrance) scheme() string {
	if e.rootFile == "" {
		return "http"
	}
	return "https"
}

func (e entrance) host(ref string, port uint16) string {
	return fmt.Sprintf("%d-%s.%s:%d", port, ref, e.domain, tcpPort(e.address))
}

func (e entrance) url(ref string, port uint16, path string) string {
	return e.scheme() + "://" + e.host(ref, port) + path
}

func (e entrance) dial(ctx context.Context, _, _ string) (net.Conn, error) {
	return (&net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(callerIP)}}).DialContext(ctx, "tcp", e.address)
}

func (e entrance) tls() *tls.Config {
	e.t.Helper()
	if e.rootFile == "" {
		return nil
	}
	roots, err := textfile.Roots(e.rootFile)
	e.Check(err)
	return &tls.Config{RootCAs: roots}
}

// client speaks only one version of HTTP, and accepts gzip.
func (e entrance) client(version int) *http.Client {
	e.t.Helper()
	client := &http.Client{CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	e.t.Cleanup(client.CloseIdleConnections)
	if version == 3 {
		socket, err := net.ListenPacket("udp", callerIP+":0")
		e.Check(err)
		shared := &quic.Transport{Conn: socket}
		e.t.Cleanup(func() { _, _ = shared.Close(), socket.Close() })
		server, err := net.ResolveUDPAddr("udp", e.address)
		e.Check(err)
		client.Transport = &http3.Transport{
			TLSClientConfig: e.tls(), QUICConfig: &quic.Config{HandshakeIdleTimeout: time.Minute, KeepAlivePeriod: time.Second},
			Dial: func(ctx context.Context, _ string, secured *tls.Config, config *quic.Config) (*quic.Conn, error) {
				return shared.Dial(ctx, server, secured, config)
			},
		}
		return client
	}
	protocols := new(http.Protocols)
	protocols.SetHTTP1(version == 1)
	protocols.SetHTTP2(version == 2)
	protocols.SetUnencryptedHTTP2(version == 2)
	client.Transport = &http.Transport{DialContext: e.dial, TLSClientConfig: e.tls(), Protocols: protocols}
	return client
}

// bounded ends with the test, or after the testbed's limit.
func (e entrance) bounded() context.Context {
	ctx, cancel := context.WithTimeout(e.t.Context(), testbed.Limit)
	e.t.Cleanup(cancel)
	return ctx
}

// opened is a response whose body the test closes.
type opened struct{ *http.Response }

// try makes a GET, or with a body a POST. fields are names and values in turn.
func (e entrance) try(client *http.Client, url string, body io.Reader, fields ...string) (opened, error) {
	method := http.MethodGet
	if body != nil {
		method = http.MethodPost
	}
	request, err := http.NewRequestWithContext(e.bounded(), method, url, body)
	if err != nil {
		return opened{}, err
	}
	for i := 0; i < len(fields); i += 2 {
		request.Header.Add(fields[i], fields[i+1])
	}
	response, err := client.Do(request)
	if err == nil {
		e.t.Cleanup(func() { _ = response.Body.Close() })
	}
	return opened{response}, err
}

// open is try for a request that must get a 200.
func (e entrance) open(client *http.Client, url string, body io.Reader, fields ...string) opened {
	e.t.Helper()
	response, err := e.try(client, url, body, fields...)
	e.Check(err)
	if response.StatusCode != http.StatusOK {
		e.t.Fatalf("%s gave %s: %s", url, response.Status, e.text(response))
	}
	return response
}

func (e entrance) text(response opened) string {
	e.t.Helper()
	text, err := io.ReadAll(response.Body)
	e.Check(err)
	return string(text)
}

func (e entrance) reply(url string, fields ...string) testbed.Reply {
	e.t.Helper()
	response, err := e.try(e.client(1), url, nil, fields...)
	e.Check(err)
	return testbed.Reply{Status: response.StatusCode, Header: response.Header, Body: e.text(response)}
}

func (e entrance) echo(response opened) (echo testbed.Echo) {
	e.t.Helper()
	e.Check(json.NewDecoder(response.Body).Decode(&echo))
	return echo
}

func (e entrance) expect(from io.Reader, want string) {
	e.t.Helper()
	got := make([]byte, len(want))
	if _, err := io.ReadFull(from, got); err != nil || string(got) != want {
		e.t.Fatalf("read %q, %v; want %q", got, err, want)
	}
}

// emit has the sandbox send an event on the stream, and reads it.
func (e entrance) emit(ref string, events opened, event string) {
	e.t.Helper()
	e.open(e.client(1), e.url(ref, testbed.StreamsPort, "/emit"), strings.NewReader(event))
	e.expect(events.Body, "data: "+event+"\n\n")
}

func (e entrance) socket(ref string) net.Conn {
	e.t.Helper()
	//nolint:bodyclose // Dial owns the body.
	conn, _, err := websocket.Dial(e.bounded(), e.url(ref, testbed.StreamsPort, "/socket"), &websocket.DialOptions{HTTPClient: e.client(1)})
	e.Check(err)
	e.t.Cleanup(func() { _ = conn.CloseNow() })
	return websocket.NetConn(e.bounded(), conn, websocket.MessageText)
}

func (e entrance) grpc(ref string) pb.TestServiceClient {
	e.t.Helper()
	security := insecure.NewCredentials()
	if e.rootFile != "" {
		security = credentials.NewTLS(e.tls())
	}
	conn, err := grpc.NewClient("passthrough:///"+e.host(ref, testbed.GRPCPort), grpc.WithTransportCredentials(security),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return e.dial(ctx, "", "") }))
	e.Check(err)
	e.t.Cleanup(func() { _ = conn.Close() })
	return pb.NewTestServiceClient(conn)
}

// converse sends a message on a two-way call, and reads it back.
func (e entrance) converse(call pb.TestService_FullDuplexCallClient, text string) {
	e.t.Helper()
	e.Check(call.Send(&pb.StreamingOutputCallRequest{Payload: &pb.Payload{Body: []byte(text)}}))
	if got, err := call.Recv(); err != nil || string(got.GetPayload().GetBody()) != text {
		e.t.Fatalf("got %v, %v back for %q", got, err, text)
	}
}
