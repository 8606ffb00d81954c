package splice

import (
	"context"
	"errors"
	"io"
	"net"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func tcpPair(t *testing.T) (near, far *net.TCPConn) {
	t.Helper()
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	near, dialErr := net.DialTCP("tcp", nil, listener.Addr().(*net.TCPAddr))
	far, err = listener.AcceptTCP()
	if err := errors.Join(dialErr, err); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = near.Close(), far.Close() })
	return near, far
}

// joined returns a client and a server with a Join between them, and its result.
func joined(ctx context.Context, t *testing.T) (client, server *net.TCPConn, result <-chan error) {
	t.Helper()
	client, a := tcpPair(t)
	b, server := tcpPair(t)
	done := make(chan error, 1)
	go func() { done <- Join(ctx, a, b) }()
	return client, server, done
}

func TestAHalfCloseArrivesAndTheOtherWayGoesOn(t *testing.T) {
	client, server, result := joined(t.Context(), t)
	for _, ends := range [][2]*net.TCPConn{{client, server}, {server, client}} {
		_, _ = io.WriteString(ends[0], "words")
		_ = ends[0].CloseWrite()
		if got, err := io.ReadAll(ends[1]); string(got) != "words" || err != nil {
			t.Fatalf("got %q and %v", got, err)
		}
	}
	if err := <-result; err != nil {
		t.Error(err)
	}
}

func TestAResetArrivesAsAReset(t *testing.T) {
	client, server, result := joined(t.Context(), t)
	Reset(server, nil)
	if _, err := io.ReadAll(client); !errors.Is(err, syscall.ECONNRESET) || <-result == nil {
		t.Errorf("the client got %v", err)
	}
}

func TestTheEndOfTheContextResetsBothSides(t *testing.T) {
	ctx, cancel := context.WithCancelCause(t.Context())
	client, server, result := joined(ctx, t)
	revoked := errors.New("revoked")
	cancel(revoked)
	for _, conn := range []net.Conn{client, server} {
		if _, err := io.ReadAll(conn); !errors.Is(err, syscall.ECONNRESET) {
			t.Errorf("a side got %v", err)
		}
	}
	if err := <-result; !errors.Is(err, revoked) {
		t.Error(err)
	}
}

// fake gives what is sent on a channel, and swallows what is written.
type fake struct {
	sends        chan byte
	gone, closed chan struct{}
}

func newFake() *fake { return &fake{make(chan byte), make(chan struct{}), make(chan struct{})} }

func (f *fake) Read(p []byte) (int, error) {
	select {
	case b, ok := <-f.sends:
		if !ok {
			return 0, io.EOF
		}
		return copy(p, []byte{b}), nil
	case <-f.closed:
		return 0, net.ErrClosed
	}
}

func (*fake) Write(p []byte) (int, error) { return len(p), nil }
func (*fake) CloseWrite() error           { return nil }
func (f *fake) Close() error              { close(f.closed); return nil }
func (f *fake) Done() <-chan struct{}     { return f.gone }

func TestSilenceEndsAConnectionOnlyOnceItIsHalfClosed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b, start := newFake(), newFake(), time.Now()
		go func() {
			time.Sleep(24 * time.Hour)
			close(a.sends)
			for range 3 {
				time.Sleep(halfOpenSilence - time.Second)
				b.sends <- 'x'
			}
		}()
		err := Join(t.Context(), a, b)
		if want := 24*time.Hour + 4*halfOpenSilence - 3*time.Second; !errors.Is(err, errHalfOpen) || time.Since(start) != want {
			t.Errorf("it ended after %v with %v, want %v", time.Since(start), err, want)
		}
	})
}

func TestAPeerThatLeavesAfterItsHalfCloseEndsTheConnectionAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, start := newFake(), time.Now()
		close(a.sends)
		close(a.gone)
		if err := Join(t.Context(), a, newFake()); err != nil || time.Since(start) != 0 {
			t.Errorf("it ended after %v with %v", time.Since(start), err)
		}
	})
}
