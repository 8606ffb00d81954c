package agent

import (
	"errors"
	"io"
	"net"
	"testing"
	"time"

	"github.com/rouse-vm/rouse/guest"
	"github.com/rouse-vm/rouse/guest/guesttest"
	"github.com/rouse-vm/rouse/guest/protocol"
)

func dialing(t *testing.T) (*guest.Client, *net.TCPListener, uint16) {
	t.Helper()
	server := new(protocol.Server)
	protocol.HandleStream(server, protocol.CallDial, newDialer().relay)
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	return guesttest.Connect(t, server), listener, listener.Addr().(*net.TCPAddr).AddrPort().Port()
}

func TestAnAppCanAnswerAfterAHalfClose(t *testing.T) {
	client, listener, port := dialing(t)
	go func() {
		if app, err := listener.Accept(); err == nil {
			request, _ := io.ReadAll(app)
			_, _ = app.Write(request)
			_ = app.Close()
		}
	}()
	conn, err := client.Dial(t.Context(), port, 0)
	if err != nil {
		t.Fatal(err)
	}
	_, _ = conn.Write(make([]byte, 1<<20))
	_ = conn.(*guest.Stream).CloseWrite()
	if answer, err := io.ReadAll(conn); err != nil || len(answer) != 1<<20 {
		t.Errorf("got %d bytes, %v", len(answer), err)
	}
}

func TestAnAppDoesNotTakeACutStreamForAWholeOne(t *testing.T) {
	client, listener, port := dialing(t)
	if _, err := client.Dial(t.Context(), port, 0); err != nil {
		t.Fatal(err)
	}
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

func TestAPortThatNeverListensIsNamed(t *testing.T) {
	client, listener, port := dialing(t)
	_ = listener.Close()
	_, err := client.Dial(t.Context(), port, 10*time.Millisecond)
	if refusal, ok := errors.AsType[*protocol.Error](err); !ok || refusal.Fault != protocol.FaultNotListening {
		t.Errorf("got %v", err)
	}
}
