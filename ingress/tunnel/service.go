// Package tunnel carries TCP connections to sandboxes' loopback ports. They come
// as WebSockets with a token, inside SSH, or raw on a published host port. Each
// wakes its sandbox, and is activity until it ends.
package tunnel

import (
	"cmp"
	"context"
	"crypto/ed25519"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/guest"
	"github.com/rouse-vm/rouse/guest/channel"
	"github.com/rouse-vm/rouse/ingress"
	"github.com/rouse-vm/rouse/internal/grant"
)

// The limits on open connections, held ones included. A sandbox's is a quarter of
// what its channel carries, so that its requests and execs always have room.
const (
	maxBySandbox = channel.MaxStreams / 4
	maxOpen      = 16384
)

// Backend knows the sandboxes, and their SSH identities.
type Backend interface {
	ingress.Backend
	// Identify describes a sandbox and gives its private host key, from memory.
	Identify(id string) (api.TunnelTarget, ed25519.PrivateKey, error)
}

// Config sets up a Service.
type Config struct {
	Backend Backend
	Keys    grant.Authenticator
	// NewGuard gives each connection its guard.
	NewGuard func() *ingress.CookieGuard
	// PortWait replaces ingress.DefaultPortWait.
	PortWait time.Duration
	// Metrics and Logger may be nil.
	Metrics prometheus.Registerer
	Logger  *slog.Logger
}

// Service is what all ways in share.
type Service struct {
	backend  Backend
	keys     grant.Authenticator
	newGuard func() *ingress.CookieGuard
	portWait time.Duration
	log      *slog.Logger
	outcomes *prometheus.CounterVec
	open     prometheus.Gauge

	mu        sync.Mutex
	total     int
	bySandbox map[string]int
}

// New returns a Service, which has no goroutines but those of its connections.
func New(config Config) *Service {
	metrics := promauto.With(config.Metrics)
	return &Service{
		backend: config.Backend, keys: config.Keys, newGuard: config.NewGuard, bySandbox: map[string]int{},
		portWait: cmp.Or(config.PortWait, ingress.DefaultPortWait),
		log:      cmp.Or(config.Logger, slog.Default()),
		outcomes: metrics.NewCounterVec(prometheus.CounterOpts{
			Name: "rouse_tunnel_connections_total",
			Help: "TCP connections to sandboxes, by kind (forward, ssh or published) and outcome: connected, abandoned, or an error code.",
		}, []string{"kind", "outcome"}),
		open: metrics.NewGauge(prometheus.GaugeOpts{
			Name: "rouse_tunnel_connections", Help: "TCP connections to sandboxes that are open, or held for a wake.",
		}),
	}
}

// kind is a way in, as the metrics name it.
type kind string

const (
	kindForward   kind = "forward"
	kindSSH       kind = "ssh"
	kindPublished kind = "published"
)

// count notes how an attempt to connect ended.
func (s *Service) count(kind kind, err error) {
	outcome := "connected"
	if err != nil {
		outcome = cmp.Or(string(api.CodeOf(err)), "abandoned")
	}
	s.outcomes.WithLabelValues(string(kind), outcome).Inc()
}

// reserve takes one of a sandbox's places for a connection, until release.
func (s *Service) reserve(id string) (release func(), err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.total >= maxOpen || s.bySandbox[id] >= maxBySandbox {
		return nil, api.Errorf(api.CodeTooManyHeld, "too many tunnels are open: one sandbox may have %d, and all %d", maxBySandbox, maxOpen)
	}
	s.addLocked(id, 1)
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.addLocked(id, -1)
	}, nil
}

func (s *Service) addLocked(id string, change int) {
	s.total += change
	s.open.Set(float64(s.total))
	if s.bySandbox[id] += change; s.bySandbox[id] == 0 {
		delete(s.bySandbox, id)
	}
}

// watch returns a context that ends when a connection's route no longer allows it,
// with the refusal as its cause.
func (s *Service) watch(ctx context.Context, route ingress.Route, allows func(ingress.Route) error) (context.Context, context.CancelCauseFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	go func() {
		var err error
		for err == nil {
			select {
			case <-ctx.Done():
				return
			case <-route.Current.Done():
			}
			if route, err = s.backend.Route(route.ID); err == nil {
				err = allows(route)
			}
		}
		cancel(err)
	}()
	return ctx, cancel
}

var errStopped = errors.New("the sandbox was parked or stopped")

// inner is a connection to a guest's port. It holds a lease and a place until it ends.
type inner struct {
	*guest.Stream
	guard   *ingress.CookieGuard
	lease   ingress.Lease
	release func()
	// connected, if not nil, waits for the outcome of the dial.
	connected func() error
}

func (s *Service) connect(ctx context.Context, id string, port uint16, wake bool) (*inner, error) {
	release, err := s.reserve(id)
	if err != nil {
		return nil, err
	}
	stream, lease, err := ingress.Connect(ctx, s.backend, id, port, wake, s.portWait)
	if err != nil {
		release()
		return nil, cmp.Or(context.Cause(ctx), err)
	}
	return s.newInner(stream, lease, release), nil
}

func (s *Service) newInner(stream *guest.Stream, lease ingress.Lease, release func()) *inner {
	return &inner{Stream: stream, guard: s.newGuard(), lease: lease, release: sync.OnceFunc(func() { lease.Release(); release() })}
}

func (c *inner) Read(p []byte) (int, error) {
	if c.connected != nil {
		if err := c.connected(); err != nil {
			return 0, err
		}
	}
	n, err := c.Stream.Read(p)
	if errors.Is(err, channel.ErrEnded) {
		err = errStopped
	}
	return n, err
}

func (c *inner) Write(p []byte) (int, error) {
	if err := c.guard.Check(p); err != nil {
		return 0, err
	}
	return c.Stream.Write(p)
}

func (c *inner) Close() error {
	defer c.release()
	return c.Stream.Close()
}
