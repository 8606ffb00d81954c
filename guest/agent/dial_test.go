package agent

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rouse-vm/rouse/guest"
	"github.com/rouse-vm/rouse/guest/channel"
	"github.com/rouse-vm/rouse/guest/protocol"
)

// looping returns a client of a loop that ends with the test.
func looping(t *testing.T) *guest.Client {
	t.Helper()
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		t.Fatal(err)
	}
	var served sync.WaitGroup
	served.Go(func() { _ = serve(new(protocol.Server), &port{in: ends[1], out: ends[1]}) })
	host := channel.Connect(os.NewFile(uintptr(ends[0]), "host"), true)
	t.Cleanup(func() {
		_ = host.Detach(t.Context())
		_ = host.Close()
		served.Wait()
	})
	return guest.NewClient(host)
}

func listening(t *testing.T, host string) (net.Listener, uint16) {
	t.Helper()
	listener, err := net.Listen("tcp", net.JoinHostPort(host, "0"))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	return listener, listener.Addr().(*net.TCPAddr).AddrPort().Port()
}

// serveEach runs app for each connection, and then closes it.
func serveEach(listener net.Listener, app func(*net.TCPConn)) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		go func() { app(conn.(*net.TCPConn)); _ = conn.Close() }()
	}
}

func answerAfterEOF(app *net.TCPConn) {
	request, _ := io.ReadAll(app)
	_, _ = app.Write(request)
}

func exchange(stream *guest.Stream, request []byte) ([]byte, error) {
	defer stream.Close()
	if _, err := stream.Write(request); err != nil {
		return nil, err
	}
	_ = stream.CloseWrite()
	return io.ReadAll(stream)
}

func mustDial(t *testing.T, client *guest.Client, port uint16) *guest.Stream {
	t.Helper()
	conn, err := client.Dial(t.Context(), port, 0)
	if err != nil {
		t.Fatal(err)
	}
	return conn.(*guest.Stream)
}

func TestAppsAnswerAfterAHalfCloseWhileAnotherStreamIsStalled(t *testing.T) {
	client := looping(t)
	listener, port := listening(t, "127.0.0.1")
	go serveEach(listener, answerAfterEOF)
	stalled := mustDial(t, client, port)
	_, _ = stalled.Write(make([]byte, 16<<20))
	_ = stalled.CloseWrite()

	var all sync.WaitGroup
	for n := range 2 * passEvents {
		stream, request := mustDial(t, client, port), bytes.Repeat([]byte{byte(n)}, n*n*64)
		all.Go(func() {
			if answer, err := exchange(stream, request); err != nil || !bytes.Equal(answer, request) {
				t.Errorf("got %d of %d bytes, %v", len(answer), len(request), err)
			}
		})
	}
	all.Wait()
	if n, err := io.Copy(io.Discard, stalled); err != nil || n != 16<<20 {
		t.Errorf("the stalled stream gave %d bytes, %v", n, err)
	}
}

// fill writes until the app's socket and the stream's window are full.
func fill(stream *guest.Stream) (written int) {
	for err := error(nil); err == nil; {
		var n int
		_ = stream.SetWriteDeadline(time.Now().Add(100 * time.Millisecond))
		n, err = stream.Write(make([]byte, 1<<20))
		written += n
	}
	return written
}

func TestAnAppThatReadsLateGetsAllThatWasSentBeforeAClose(t *testing.T) {
	client := looping(t)
	listener, port := listening(t, "127.0.0.1")
	stream := mustDial(t, client, port)
	written := fill(stream)
	_ = stream.Close()
	app, err := listener.Accept()
	if err != nil {
		t.Fatal(err)
	}
	defer app.Close()
	if n, err := io.Copy(io.Discard, app); err != nil || int(n) != written {
		t.Errorf("got %d of %d bytes, %v", n, written, err)
	}
}

func TestTheLoopSleepsWhileAnAppThatHasHalfClosedReadsNothing(t *testing.T) {
	client := looping(t)
	listener, port := listening(t, "127.0.0.1")
	stream := mustDial(t, client, port)
	app, err := listener.Accept()
	if err != nil {
		t.Fatal(err)
	}
	defer app.Close()
	_ = app.(*net.TCPConn).CloseWrite()
	written := fill(stream)

	before := writeCalls(t)
	time.Sleep(300 * time.Millisecond)
	if calls := writeCalls(t) - before; calls > 200 {
		t.Errorf("it tried %d writes", calls)
	}
	_ = stream.CloseWrite()
	if n, err := io.Copy(io.Discard, app); err != nil || int(n) != written {
		t.Errorf("got %d of %d bytes, %v", n, written, err)
	}
}

// writeCalls counts those of the whole process, also if they wrote nothing.
func writeCalls(t *testing.T) (calls int) {
	t.Helper()
	counters, _ := os.ReadFile("/proc/self/io")
	_, rest, _ := bytes.Cut(counters, []byte("syscw:"))
	if _, err := fmt.Sscan(string(rest), &calls); err != nil {
		t.Fatalf("read /proc/self/io: %v", err)
	}
	return calls
}

func TestAnAppDoesNotTakeACutStreamForAWholeOne(t *testing.T) {
	client := looping(t)
	listener, port := listening(t, "127.0.0.1")
	mustDial(t, client, port)
	app, err := listener.Accept()
	if err != nil {
		t.Fatal(err)
	}
	defer app.Close()
	client.Cut()
	if _, err := io.ReadAll(app); err == nil {
		t.Error("the app read a clean end")
	}
}

func TestAResetByTheAppIsNeitherAnEndNorADecline(t *testing.T) {
	client := looping(t)
	listener, port := listening(t, "127.0.0.1")
	go serveEach(listener, func(app *net.TCPConn) {
		_, _ = app.Read(make([]byte, 1))
		_ = app.SetLinger(0)
	})
	stream, _ := client.DialAhead(port)
	_, _ = stream.Write([]byte("request"))
	if _, err := io.ReadAll(stream); err == nil || guest.Declined(err) {
		t.Errorf("got %v", err)
	}
}

func TestBytesSentAheadReachAnAppOnEitherLoopbackAddress(t *testing.T) {
	client := looping(t)
	for _, host := range []string{"127.0.0.1", "::1"} {
		listener, port := listening(t, host)
		go serveEach(listener, answerAfterEOF)
		for _, size := range []int{1, 1 << 20} {
			stream, _ := client.DialAhead(port)
			if answer, err := exchange(stream, make([]byte, size)); err != nil || len(answer) != size {
				t.Errorf("%s: got %d of %d bytes, %v", host, len(answer), size, err)
			}
		}
	}
}

func TestAnAnswerInTwoWritesToBytesSentAheadWaitsForNoDelayedACK(t *testing.T) {
	client := looping(t)
	listener, port := listening(t, "127.0.0.1")
	go serveEach(listener, func(app *net.TCPConn) {
		_ = app.SetNoDelay(false)
		_, _ = app.Read(make([]byte, 1))
		_, _ = io.WriteString(app, "head")
		_, _ = io.WriteString(app, "body")
		_, _ = io.Copy(io.Discard, app)
	})
	// Linux delays an ACK by 40 ms or more, so one quick answer settles it.
	for range 100 {
		stream, _ := client.DialAhead(port)
		start := time.Now()
		_, _ = stream.Write([]byte("?"))
		_, err := io.ReadFull(stream, make([]byte, len("headbody")))
		took := time.Since(start)
		if _ = stream.Close(); err != nil {
			t.Fatal(err)
		}
		if took < 30*time.Millisecond {
			return
		}
	}
	t.Error("every answer was late")
}

func TestAPortThatNeverListensIsNamedAndDeclines(t *testing.T) {
	client := looping(t)
	listener, port := listening(t, "127.0.0.1")
	_ = listener.Close()
	_, err := client.Dial(t.Context(), port, 10*time.Millisecond)
	if refusal, ok := errors.AsType[*protocol.Error](err); !ok || refusal.Fault != protocol.FaultNotListening {
		t.Errorf("got %v", err)
	}
	stream, _ := client.DialAhead(port)
	if _, err := exchange(stream, []byte("request")); !guest.Declined(err) {
		t.Errorf("ahead: got %v", err)
	}
}

func TestAFullAcceptQueueDeclinesAndItsAppSeesNothingOfThat(t *testing.T) {
	client := looping(t)
	listener, port := listening(t, "127.0.0.1")
	raw, _ := listener.(*net.TCPListener).SyscallConn()
	_ = raw.Control(func(fd uintptr) { _ = unix.Listen(int(fd), 0) })
	first := mustDial(t, client, port)
	second, _ := client.DialAhead(port)
	if _, err := exchange(second, []byte("second")); !guest.Declined(err) {
		t.Fatalf("got %v", err)
	}
	requests := make(chan string, 3)
	go serveEach(listener, func(app *net.TCPConn) {
		request, _ := io.ReadAll(app)
		requests <- string(request)
	})
	_, _ = exchange(first, []byte("first"))
	_, _ = exchange(mustDial(t, client, port), []byte("third"))
	if a, b := <-requests, <-requests; a != "first" || b != "third" || len(requests) > 0 {
		t.Errorf("the app got %q, %q and %d more", a, b, len(requests))
	}
}
