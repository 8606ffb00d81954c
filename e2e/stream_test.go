package e2e

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/status"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/internal/testbed"
)

// directEntrance is the shared server's own listener.
func directEntrance(t *testing.T) entrance {
	t.Helper()
	s := testbed.Shared(t)
	return entrance{T: s, t: t, address: s.Listen, domain: "localhost"}
}

// checkProtocols sends all that a port must carry through an entrance, in these
// versions of HTTP. The sandbox is one of Streams.
func (e entrance) checkProtocols(ref string, versions ...int) {
	for _, version := range versions {
		e.t.Run(fmt.Sprint("HTTP", version), func(t *testing.T) {
			e := e.in(t)
			client := e.client(version)
			e.checkRequest(ref, client, version)
			e.checkEvents(ref, client, 0)
			e.checkBodies(ref, client, 3<<20)
		})
	}
	e.t.Run("WebSocket", func(t *testing.T) {
		e := e.in(t)
		e.Park(ref)
		socket := e.socket(ref)
		pingPong(t, socket, socket)
	})
	e.t.Run("gRPC", func(t *testing.T) { e.in(t).checkGRPC(ref) })
}

// checkRequest wakes the sandbox with a request that lies about its caller.
func (e entrance) checkRequest(ref string, client *http.Client, version int) {
	e.t.Helper()
	e.Park(ref)
	response := e.open(client, e.url(ref, testbed.AppPort, "/echo/a%2Fb?c=%20"), nil,
		"X-Forwarded-For", "203.0.113.7", "X-Forwarded-Proto", "gopher", "X-Forwarded-Host", "forged.test", "Rouse-Token", e.Token)
	if response.ProtoMajor != version || response.Header.Get("Rouse-Wake") == "" {
		e.t.Errorf("the response is %s with %v", response.Proto, response.Header)
	}
	echo, host := e.echo(response), e.host(ref, testbed.AppPort)
	got := fmt.Sprint(echo.Target, echo.Host, echo.Header["X-Forwarded-For"], echo.Header["X-Forwarded-Proto"], echo.Header["X-Forwarded-Host"],
		echo.Header["Rouse-Token"], echo.Header["Rouse-Relay"])
	if want := fmt.Sprintf("/echo/a%%2Fb?c=%%20%s[%s] [%s] [%s] [] []", host, callerIP, e.scheme(), host); got != want {
		e.t.Errorf("the app got\n%s, and not\n%s", got, want)
	}
}

// checkEvents would hang if the head or an event were held back for what follows it.
func (e entrance) checkEvents(ref string, client *http.Client, silence time.Duration) {
	e.t.Helper()
	events := e.open(client, e.url(ref, testbed.StreamsPort, "/events"), nil)
	time.Sleep(silence)
	e.emit(ref, events, "one")
	e.emit(ref, events, "two")
	e.open(client, e.url(ref, testbed.StreamsPort, "/emit"), strings.NewReader(""))
	if rest := e.text(events); rest != "" {
		e.t.Errorf("the stream ended with %q", rest)
	}
}

// noise is the same bytes each time, and their SHA-256.
func noise(size int64) (io.Reader, string) {
	source := func() io.Reader { return io.LimitReader(rand.NewChaCha8([32]byte{}), size) }
	sum := sha256.New()
	_, _ = io.Copy(sum, source())
	return source(), fmt.Sprintf("%x", sum.Sum(nil))
}

func (e entrance) checkBodies(ref string, client *http.Client, size int64) {
	e.t.Helper()
	body, want := noise(size)
	if got := e.text(e.open(client, e.url(ref, testbed.AppPort, "/hash"), body)); got != want {
		e.t.Errorf("an upload's hash is %s, and not %s", got, want)
	}
	download := e.open(client, e.url(ref, testbed.AppPort, fmt.Sprint("/bytes?n=", size)), nil)
	if n, err := io.Copy(io.Discard, download.Body); err != nil || n != size {
		e.t.Errorf("a download of %d bytes gave %d, %v", size, n, err)
	}
}

// checkDuplex sends a body that comes back while it is being sent, with a trailer.
func (e entrance) checkDuplex(ref string, version int, size int64) {
	e.t.Helper()
	body, want := noise(size)
	response, sum := e.open(e.client(version), e.url(ref, testbed.AppPort, "/mirror"), body), sha256.New()
	_, err := io.Copy(sum, response.Body)
	if got := fmt.Sprintf("%x", sum.Sum(nil)); err != nil || got != want || response.Trailer.Get("Sum") != want {
		e.t.Errorf("HTTP/%d gave %s with the trailer %v, and not %s: %v", version, got, response.Trailer, want, err)
	}
}

func (e entrance) checkGRPC(ref string) {
	e.t.Helper()
	client, refusal := e.grpc(ref), &pb.EchoStatus{Code: int32(codes.FailedPrecondition), Message: "not now, café"}
	wantRefusal := func(err error) {
		e.t.Helper()
		if got := status.Convert(err); got.Code() != codes.FailedPrecondition || got.Message() != refusal.GetMessage() {
			e.t.Errorf("the status is %v", err)
		}
	}
	e.Park(ref)
	got, err := client.UnaryCall(e.bounded(), &pb.SimpleRequest{Payload: &pb.Payload{Body: []byte("unary")}})
	if err != nil || string(got.GetPayload().GetBody()) != "unary" {
		e.t.Fatalf("got %v, %v", got, err)
	}
	_, err = client.UnaryCall(e.bounded(), &pb.SimpleRequest{ResponseStatus: refusal})
	wantRefusal(err)

	e.Park(ref)
	for _, messages := range []int{3, 0} {
		call, err := client.FullDuplexCall(e.bounded())
		e.Check(err)
		for i := range messages {
			e.converse(call, strings.Repeat("x", 100_000*i))
		}
		e.Check(call.Send(&pb.StreamingOutputCallRequest{ResponseStatus: refusal}))
		_, err = call.Recv()
		wantRefusal(err)
	}
}

func TestEveryProtocolWakesASandboxAndPasses(t *testing.T) {
	t.Parallel()
	e := directEntrance(t)
	box := e.Create(e.Streams())
	e.checkProtocols(box.ID, 1, 2)
	e.checkDuplex(box.ID, 1, 3<<20)
	e.checkDuplex(box.ID, 2, 3<<20)
}

// openStreams has, for each kind of stream, a function that opens one. That returns
// the function that shows it to be alive, and ends it.
var openStreams = map[string]func(e entrance, ref string) (finish func()){
	"download": func(e entrance, ref string) func() {
		// It is more than the buffers on its way can hold.
		const size = 32 << 20
		download := e.open(e.client(1), e.url(ref, testbed.AppPort, fmt.Sprint("/bytes?n=", size)), nil)
		return func() {
			if n, err := io.Copy(io.Discard, download.Body); err != nil || n != size {
				e.t.Errorf("the download gave %d bytes, %v", n, err)
			}
		}
	},
	"WebSocket": func(e entrance, ref string) func() {
		socket := e.socket(ref)
		return func() { pingPong(e.t, socket, socket); e.Check(socket.Close()) }
	},
	"events": func(e entrance, ref string) func() {
		events := e.open(e.client(1), e.url(ref, testbed.StreamsPort, "/events"), nil)
		return func() { e.emit(ref, events, "still here"); e.Check(events.Body.Close()) }
	},
	"gRPC": func(e entrance, ref string) func() {
		call, err := e.grpc(ref).FullDuplexCall(e.bounded())
		e.Check(err)
		e.converse(call, "first")
		return func() {
			e.converse(call, "last")
			e.Check(call.CloseSend())
			if _, err := call.Recv(); !errors.Is(err, io.EOF) {
				e.t.Errorf("the call ended with %v", err)
			}
		}
	},
}

func TestAQuietStreamIsActivityUntilItCloses(t *testing.T) {
	t.Parallel()
	const idle = 2 * time.Second
	e := directEntrance(t)
	boxes, finishes := map[string]string{}, map[string]func(){}
	for kind, open := range openStreams {
		boxes[kind] = e.Create(e.Streams()).ID
		finishes[kind] = open(e, boxes[kind])
		_, err := e.Client.Update(t.Context(), boxes[kind], api.UpdateRequest{IdleTTL: new(api.Duration(idle))})
		e.Check(err)
	}
	time.Sleep(10 * time.Second)
	closing := map[string]time.Time{}
	for kind, id := range boxes {
		if box := e.Sandbox(id); box.Status != api.StatusRunning {
			t.Fatalf("with an open %s, the sandbox is %s", kind, box.Status)
		}
		closing[kind] = time.Now()
		finishes[kind]()
	}
	e.Eventually("all are parked", func() bool {
		for kind, id := range boxes {
			if e.Sandbox(id).Status == api.StatusParked {
				if after := time.Since(closing[kind]); after < idle {
					t.Errorf("the sandbox parked %s after its %s", after, kind)
				}
				delete(boxes, kind)
			}
		}
		return len(boxes) == 0
	})
}
