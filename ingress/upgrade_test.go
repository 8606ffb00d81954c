package ingress

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"
)

// upgraded returns a connection to an app that greets, sends back what it gets, and
// says goodbye after EOF.
func upgraded(t *testing.T) (*rig, *wire) {
	t.Helper()
	r := newRawRig(t, false, func(c net.Conn, reader *bufio.Reader) {
		request, err := http.ReadRequest(reader)
		if err != nil || request.Header.Get("Connection") != "Upgrade" || request.Header.Get("Upgrade") != "WebSocket" {
			return
		}
		_, _ = io.WriteString(c, "HTTP/1.1 101 OK\r\nConnection: upgrade\r\nUpgrade: websocket\r\nAccept: key\r\n\r\nhi ")
		_, _ = io.Copy(c, reader)
		_, _ = io.WriteString(c, "bye")
	})
	client := r.send("GET / HTTP/1.1\nHost: " + publicHost + "\nConnection: keep-alive, upgrade\nUpgrade: WebSocket\n\nearly")
	if got := client.head(); got.StatusCode != http.StatusSwitchingProtocols || got.Header.Get("Accept") != "key" || got.Header.Get("Upgrade") != "websocket" {
		t.Fatalf("got %d %v", got.StatusCode, got.Header)
	}
	expect(t, client.reader, "hi early")
	return r, client
}

func TestAnUpgradeCarriesBytesAndHalfClosesAndIsInFlight(t *testing.T) {
	r, client := upgraded(t)
	client.send("ping")
	expect(t, client.reader, "ping")
	if r.inFlight.Load() != 1 {
		t.Error("it is not in flight")
	}
	check(t, client.CloseWrite())
	if rest, err := io.ReadAll(client.reader); err != nil || string(rest) != "bye" {
		t.Errorf("after the half-close: %q, %v", rest, err)
	}
}

func TestAnUpgradeEndsWithItsGuest(t *testing.T) {
	r, client := upgraded(t)
	r.restart()
	if rest, err := io.ReadAll(client.reader); err != nil || len(rest) > 0 {
		t.Errorf("got %q, %v", rest, err)
	}
}

// unheeded is a connection whose peer ignores a half-close.
type unheeded struct {
	*httptest.ResponseRecorder
	net.Conn
}

func (u unheeded) Write(p []byte) (int, error) { return u.Conn.Write(p) }
func (unheeded) CloseWrite() error             { return nil }
func (unheeded) Idle() bool                    { return true }

func (u unheeded) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	return u, bufio.NewReadWriter(bufio.NewReader(u), nil), nil
}

func TestARelayLetsGoOfASilentClientOnceTheNodeHasClosed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, _ := net.Pipe()
		toNode, node := net.Pipe()
		check(t, node.Close())
		link := newConn(unheeded{Conn: toNode})
		link.budget = 1
		began, response := time.Now(), &http.Response{Header: http.Header{"Upgrade": {"raw"}}}
		check(t, switchProtocols(unheeded{httptest.NewRecorder(), client}, &request{upgrade: "raw", relayed: true}, response, link))
		if took := time.Since(began); took != halfOpenLimit {
			t.Errorf("it ended after %s", took)
		}
	})
}
