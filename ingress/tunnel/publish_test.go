package tunnel

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/netip"
	"runtime"
	"sync/atomic"
	"syscall"
	"testing"

	"go.uber.org/goleak"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/ingress"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// sleeper is a backend whose sandboxes never finish waking.
type sleeper struct {
	Backend
	life    context.Context //nolint:containedctx // It is the test's.
	address netip.AddrPort
	held    atomic.Int32
}

func (s *sleeper) Route(id string) (ingress.Route, error) {
	return ingress.Route{ID: id, Ports: []api.Port{{Port: 80, Publish: s.address.String()}}, Current: s.life}, s.life.Err()
}

func (s *sleeper) Admit(ctx context.Context, _ string, _ bool) (ingress.Lease, error) {
	s.held.Add(1)
	<-ctx.Done()
	return nil, ctx.Err()
}

func listen(t *testing.T) (net.Listener, netip.AddrPort) {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	return listener, listener.Addr().(*net.TCPAddr).AddrPort()
}

func newPublisher(t *testing.T) (*Publisher, *sleeper) {
	t.Helper()
	listener, address := listen(t)
	_ = listener.Close()
	backend := &sleeper{life: t.Context(), address: address}
	p := NewPublisher(New(Config{Backend: backend, Logger: slog.New(slog.DiscardHandler)}))
	t.Cleanup(p.Close)
	if err := p.Publish("sb", []netip.AddrPort{address}); err != nil {
		t.Fatal(err)
	}
	return p, backend
}

func TestConnectionsPastASandboxsLimitAreResetAndOthersHaveRoom(t *testing.T) {
	p, backend := newPublisher(t)
	for i := range int32(maxBySandbox) {
		conn, err := net.Dial("tcp", backend.address.String())
		if err != nil {
			t.Fatal(err)
		}
		defer conn.Close()
		for backend.held.Load() <= i {
			runtime.Gosched()
		}
	}
	conn, err := net.Dial("tcp", backend.address.String())
	if err == nil {
		defer conn.Close()
		_, err = io.ReadAll(conn)
	}
	if !errors.Is(err, syscall.ECONNRESET) || backend.held.Load() != maxBySandbox {
		t.Errorf("one more gave %v, with %d held", err, backend.held.Load())
	}
	if _, err := p.service.reserve("another"); err != nil {
		t.Error(err)
	}
}

func TestARefusedMoveKeepsTheOldAddress(t *testing.T) {
	p, backend := newPublisher(t)
	_, taken := listen(t)
	if err := p.Publish("sb", []netip.AddrPort{taken}); api.CodeOf(err) != api.CodeInUse {
		t.Fatal(err)
	}
	conn, err := net.Dial("tcp", backend.address.String())
	if err != nil {
		t.Fatal(err)
	}
	_ = conn.Close()
}
