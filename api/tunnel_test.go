package api_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coder/websocket"
	"pgregory.net/rapid"

	"github.com/rouse-vm/rouse/api"
)

// onePipe is a listener that has one connection in memory.
type onePipe struct {
	net.Listener
	conns chan net.Conn
}

func (l onePipe) Accept() (net.Conn, error) {
	if conn, ok := <-l.conns; ok {
		return conn, nil
	}
	return nil, net.ErrClosed
}

func (onePipe) Close() error { return nil }

// socketPair returns both ends of a WebSocket, on TCP or in memory.
func socketPair(tb testing.TB, inMemory bool) (client, server *websocket.Conn) {
	tb.Helper()
	accepted := make(chan *websocket.Conn, 1)
	handler := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		socket, _ := websocket.Accept(w, r, nil)
		accepted <- socket
	})
	address, transport := "http://memory", new(http.Transport)
	if inMemory {
		near, far := net.Pipe()
		listener := onePipe{conns: make(chan net.Conn, 1)}
		listener.conns <- far
		close(listener.conns)
		_ = http.Serve(listener, handler)
		transport.DialContext = func(context.Context, string, string) (net.Conn, error) { return near, nil }
	} else {
		front := httptest.NewServer(handler)
		defer front.Close()
		address = front.URL
	}
	client, _, err := websocket.Dial(tb.Context(), address, &websocket.DialOptions{HTTPClient: &http.Client{Transport: transport}}) //nolint:bodyclose // Dial owns the body.
	if err != nil {
		tb.Fatal(err)
	}
	return client, <-accepted
}

func tunnelPair(t *testing.T) (a, b *api.Tunnel) {
	t.Helper()
	client, server := socketPair(t, false)
	a, b = api.NewTunnel(client), api.NewTunnel(server)
	t.Cleanup(func() { _, _ = a.Close(), b.Close(); <-a.Done(); <-b.Done() })
	return a, b
}

func TestATunnelCarriesAnyWritesEachWayToAHalfClose(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		a, b := tunnelPair(t)
		for _, ends := range [][2]*api.Tunnel{{a, b}, {b, a}} {
			var writes [][]byte
			for i, size := range rapid.SliceOfN(rapid.IntRange(0, 100_000), 0, 6).Draw(rt, "sizes") {
				writes = append(writes, bytes.Repeat([]byte{byte(i)}, size))
			}
			go func() {
				for _, p := range writes {
					_, _ = ends[0].Write(p)
				}
				_ = ends[0].CloseWrite()
			}()
			if got, err := io.ReadAll(ends[1]); err != nil || !bytes.Equal(got, bytes.Join(writes, nil)) {
				rt.Fatalf("got %d bytes and %v", len(got), err)
			}
			if _, err := ends[0].Write([]byte("late")); err == nil {
				rt.Fatal("a write after the half-close was taken")
			}
		}
	})
}

func TestOnlyACleanEndOfATunnelReadsAsEOF(t *testing.T) {
	for want, end := range map[string]func(*api.Tunnel, *websocket.Conn){
		"":                       func(a *api.Tunnel, _ *websocket.Conn) { _ = a.Close() },
		"the tunnel was cut: éé": func(a *api.Tunnel, _ *websocket.Conn) { a.Cut(errors.New(strings.Repeat("é", 100))) },
		"the tunnel broke":       func(_ *api.Tunnel, raw *websocket.Conn) { _ = raw.CloseNow() },
		"an unknown message": func(_ *api.Tunnel, raw *websocket.Conn) {
			_ = raw.Write(t.Context(), websocket.MessageText, []byte("eof!"))
		},
	} {
		client, server := socketPair(t, false)
		a, b := api.NewTunnel(client), api.NewTunnel(server)
		_, _ = a.Write([]byte("last words"))
		end(a, client)
		got, err := io.ReadAll(b)
		if string(got) != "last words" || (err == nil) != (want == "") || err != nil && (!strings.Contains(err.Error(), want) || errors.Is(err, io.EOF)) {
			t.Errorf("got %q and %v, want %q", got, err, want)
		}
		<-a.Done()
		<-b.Done()
	}
}

func TestATunnelOutlivesAReadDeadline(t *testing.T) {
	a, b := tunnelPair(t)
	_ = a.SetReadDeadline(time.Now().Add(time.Millisecond))
	if _, err := a.Read(make([]byte, 1)); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatal(err)
	}
	_ = a.SetReadDeadline(time.Time{})
	_, _ = b.Write([]byte("x"))
	if n, err := a.Read(make([]byte, 1)); n != 1 || err != nil {
		t.Fatal(n, err)
	}
}

func TestAnIdleTunnelSendsKeepAlivesUntilItsHalfClose(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, server := socketPair(t, true)
		tunnel := api.NewTunnel(client)
		next := func() (string, error) {
			ctx, cancel := context.WithTimeout(t.Context(), 59*time.Second)
			defer cancel()
			_, message, err := server.Read(ctx)
			return string(message), err
		}
		for range 5 {
			if message, err := next(); message != "" || err != nil {
				t.Fatalf("got %q and %v", message, err)
			}
		}
		go func() { _ = tunnel.CloseWrite() }()
		if message, err := next(); message != "eof" {
			t.Fatalf("got %q and %v", message, err)
		}
		if message, err := next(); !errors.Is(err, context.DeadlineExceeded) {
			t.Fatalf("after the end came %q and %v", message, err)
		}
	})
}

func TestATunnelThatNobodyReadsFindsThatItsPeerHasGone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, server := socketPair(t, true)
		tunnel := api.NewTunnel(server)
		_ = client.Write(t.Context(), websocket.MessageBinary, []byte("unread"))
		_ = client.CloseNow()
		if <-tunnel.Done(); tunnel.Err() == nil {
			t.Error("it ended cleanly")
		}
	})
}

// FuzzTunnel takes each line as a message, which is text if it starts with a letter.
func FuzzTunnel(f *testing.F) {
	f.Add("1\n\n2\neof\n3")
	f.Add("1\neo\n2")
	f.Fuzz(func(t *testing.T, script string) {
		client, server := socketPair(t, true)
		lines, want, clean := strings.Split(script, "\n"), "", false
		isText := func(line string) bool { return line != "" && line[0] >= 'a' && line[0] <= 'z' }
		for _, line := range lines {
			if isText(line) {
				clean = line == "eof"
				break
			}
			want += line
		}
		go func() {
			defer client.CloseNow() //nolint:errcheck // It may be closed already.
			for _, line := range lines {
				kind := websocket.MessageBinary
				if isText(line) {
					kind = websocket.MessageText
				}
				_ = client.Write(context.WithoutCancel(t.Context()), kind, []byte(line))
			}
		}()
		if got, err := io.ReadAll(api.NewTunnel(server)); string(got) != want || (err == nil) != clean {
			t.Errorf("got %q and %v, want %q", got, err, want)
		}
	})
}
