package ingress

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/controller/access/accesstest"
	"github.com/rouse-vm/rouse/guest"
	"github.com/rouse-vm/rouse/guest/channel"
	"github.com/rouse-vm/rouse/guest/guesttest"
	"github.com/rouse-vm/rouse/guest/protocol"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// The ports of the rig's one sandbox, which has the ID "id1" and the name "my-box".
const (
	publicHost  = "80-my-box.test"
	privateHost = "81-my-box.test"
	h2cHost     = "82-my-box.test"
	noWakeHost  = "83-my-box.test"
	deafHost    = "84-my-box.test"

	token = "the-right-token"
	// long bounds waits that only a failing test reaches.
	long = 30 * time.Second
)

// rig is a router, a real channel, and a fake agent that dials one app on loopback.
type rig struct {
	t       testing.TB
	handler *Handler
	front   *httptest.Server
	agent   *protocol.Server

	dials, admitted, inFlight atomic.Int32
	// recalledUpTo is the last admission that a park has overtaken.
	recalledUpTo atomic.Int32

	mu       sync.Mutex
	guest    *guest.Client
	endGuest func()
	next     *guest.Client // replaces guest after one admission
	refusal  error
	woke     api.Depth
	mayWake  bool
}

// newRig serves a handler as the app.
func newRig(tb testing.TB, app http.HandlerFunc) *rig {
	tb.Helper()
	server := serveBoth(app)
	tb.Cleanup(server.Close)
	return rigFor(tb, server.Listener.Addr().String())
}

// newRawRig gives each connection to a function, as the app. With serial, it
// accepts the next only when that has returned.
func newRawRig(tb testing.TB, serial bool, serve func(net.Conn, *bufio.Reader)) *rig {
	tb.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(tb, err)
	var serving sync.WaitGroup
	tb.Cleanup(func() { _ = listener.Close(); serving.Wait() })
	serving.Go(func() {
		for {
			c, err := listener.Accept()
			if err != nil {
				return
			}
			one := func() { defer c.Close(); serve(c, bufio.NewReader(c)) }
			if serial {
				one()
			} else {
				serving.Go(one)
			}
		}
	})
	return rigFor(tb, listener.Addr().String())
}

// answering is a raw app that gives every request the same bytes, and then closes.
func answering(tb testing.TB, response string) *rig {
	tb.Helper()
	return newRawRig(tb, false, func(c net.Conn, r *bufio.Reader) {
		if _, err := http.ReadRequest(r); err == nil {
			_, _ = io.WriteString(c, response)
		}
	})
}

func serveBoth(handler http.Handler) *httptest.Server {
	server := httptest.NewUnstartedServer(handler)
	server.Config.Protocols = new(http.Protocols)
	server.Config.Protocols.SetHTTP1(true)
	server.Config.Protocols.SetUnencryptedHTTP2(true)
	server.Start()
	return server
}

func rigFor(tb testing.TB, app string) *rig {
	tb.Helper()
	r := &rig{t: tb, agent: new(protocol.Server)}
	protocol.HandleStream(r.agent, protocol.CallDial, func(ctx context.Context, dial protocol.Dial, stream *channel.Stream) error {
		r.dials.Add(1)
		if dial.Port == 84 {
			return &protocol.Error{Fault: protocol.FaultNotListening}
		}
		c, err := net.Dial("tcp", app)
		if err != nil {
			return err
		}
		defer c.Close()
		_ = protocol.Send(stream, protocol.None{})
		go func() { _ = relay(stream, c) }()
		if relay(c, stream) == nil {
			<-ctx.Done()
		}
		return nil
	})
	r.guest, r.endGuest = guesttest.Pipe(r.agent)
	r.handler = New(Config{Backend: r, Domain: "test", Keys: accesstest.Keys(tb, token), Logger: slog.New(slog.DiscardHandler)})
	r.front = serveBoth(r.handler)
	tb.Cleanup(func() {
		r.front.CloseClientConnections()
		r.front.Close()
		r.await("every lease is released", func() bool { return r.inFlight.Load() == 0 })
		r.endGuest()
	})
	return r
}

// restart ends the guest's channel and opens another, as a park and a wake do.
func (r *rig) restart() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.endGuest()
	r.guest, r.endGuest = guesttest.Pipe(r.agent)
}

func (r *rig) locked(change func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change()
}

func (r *rig) Route(ref string) (Route, error) {
	switch ref {
	case "id1", "my-box":
		return Route{ID: "id1", Current: context.Background(), Ports: []api.Port{
			{Port: 80, Public: true}, {Port: 81}, {Port: 82, Public: true, H2C: true},
			{Port: 83, Public: true, NoWake: true}, {Port: 84, Public: true},
		}}, nil
	case "gone":
		return Route{}, api.Errorf(api.CodeRemoved, "it was removed")
	default:
		return Route{}, api.Errorf(api.CodeNotFound, "there is no such sandbox")
	}
}

func (*rig) RouteDomain(string) (Route, error) {
	return Route{}, api.Errorf(api.CodeNotFound, "there is no such domain")
}

func (r *rig) Peek(string) (*guest.Client, api.Status, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.guest, api.StatusRunning, nil
}

func (r *rig) Admit(_ context.Context, id string, wake bool) (Lease, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if id != "id1" {
		r.t.Errorf("admitted %q, which is not the ID that was authorised", id)
	}
	number := r.admitted.Add(1)
	if r.mayWake = wake; r.refusal != nil {
		return nil, r.refusal
	}
	r.inFlight.Add(1)
	lease := fakeLease{r, r.guest, r.woke, number}
	r.guest, r.next = cmp.Or(r.next, r.guest), nil
	return lease, nil
}

type fakeLease struct {
	rig    *rig
	guest  *guest.Client
	woke   api.Depth
	number int32
}

func (l fakeLease) Guest() *guest.Client             { return l.guest }
func (l fakeLease) Woke() (api.Depth, time.Duration) { return l.woke, 12500 * time.Microsecond }
func (l fakeLease) Recalled() bool                   { return l.number <= l.rig.recalledUpTo.Load() }
func (l fakeLease) Release()                         { l.rig.inFlight.Add(-1) }

func check(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func (r *rig) await(what string, holds func() bool) {
	r.t.Helper()
	for deadline := time.Now().Add(long); !holds(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			r.t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// wire is a client's connection to the router.
type wire struct {
	*net.TCPConn
	t      testing.TB
	reader *bufio.Reader
}

// send opens a connection and writes to it, with CRLF for each newline.
func (r *rig) send(text string) *wire {
	r.t.Helper()
	c, err := net.Dial("tcp", r.front.Listener.Addr().String())
	check(r.t, err)
	r.t.Cleanup(func() { _ = c.Close() })
	check(r.t, c.SetDeadline(time.Now().Add(long)))
	w := &wire{c.(*net.TCPConn), r.t, bufio.NewReader(c)}
	w.send(text)
	return w
}

func (w *wire) send(text string) {
	w.t.Helper()
	_, err := io.WriteString(w, strings.ReplaceAll(text, "\n", "\r\n"))
	check(w.t, err)
}

// reply is a response whose body is still to be read.
type reply struct {
	*http.Response
	t testing.TB
}

func (w *wire) head() reply {
	w.t.Helper()
	response, err := http.ReadResponse(w.reader, nil) //nolint:bodyclose // The connection is closed.
	check(w.t, err)
	return reply{response, w.t}
}

func (r reply) text() string {
	r.t.Helper()
	body, err := io.ReadAll(r.Body)
	check(r.t, err)
	return string(body)
}

func (r reply) want(status int, body string) {
	r.t.Helper()
	if got := r.text(); r.StatusCode != status || got != body {
		r.t.Fatalf("got %d %.200q, want %d %.200q", r.StatusCode, got, status, body)
	}
}

func (r reply) wantProblem(code api.Code, detail string) {
	r.t.Helper()
	text := r.text()
	var problem api.Error
	if json.Unmarshal([]byte(text), &problem) != nil || r.Header.Get("Content-Type") != "application/problem+json" ||
		r.StatusCode != code.HTTPStatus() || problem.Code != code || !strings.Contains(problem.Detail, detail) {
		r.t.Fatalf("got %d %.300s, want %s with %q", r.StatusCode, text, code, detail)
	}
}

func (r *rig) get(host, path string, fields ...string) reply {
	r.t.Helper()
	return r.send("GET " + path + " HTTP/1.1\nHost: " + strings.Join(append([]string{host}, fields...), "\n") + "\n\n").head()
}

func expect(tb testing.TB, from io.Reader, want string) {
	tb.Helper()
	got := make([]byte, len(want))
	if _, err := io.ReadFull(from, got); err != nil || string(got) != want {
		tb.Fatalf("read %q, %v; want %q", got, err, want)
	}
}

func hello(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "hello") }

// bothProtocols has a host for each way that the router speaks to an app.
var bothProtocols = map[string]string{"http1": publicHost, "h2c": h2cHost}
