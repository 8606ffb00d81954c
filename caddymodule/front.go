package caddymodule

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"sync/atomic"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
)

// running is how handler modules, which Caddy makes from JSON, find the router.
// Caddy is itself one to a process.
var running atomic.Pointer[Front]

// Front is the embedded Caddy.
type Front struct {
	router http.Handler

	mu      sync.Mutex
	watched map[*caddyhttp.Server]bool
	serving []*http.Server
}

// Start serves config, with router behind each rouse directive. Caddy keeps its
// certificates in dir.
func Start(config *Config, dir string, router http.Handler, log *slog.Logger) (*Front, error) {
	if err := config.confine(dir); err != nil {
		return nil, err
	}
	for _, warning := range config.Warnings {
		log.Warn("Caddyfile", "warning", warning)
	}
	f := &Front{router: router, watched: map[*caddyhttp.Server]bool{}}
	if !running.CompareAndSwap(nil, f) {
		return nil, errors.New("this process already runs Caddy")
	}
	if err := caddy.Run(&config.caddy); err != nil {
		return nil, errors.Join(err, f.Stop())
	}
	return f, nil
}

// watch finds the http.Server under a Caddy server, which Caddy shows only in a
// connection's context. Every connection passes here before it is served, so none
// sees the handler change.
func (f *Front) watch(server *caddyhttp.Server) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.watched[server] {
		return
	}
	f.watched[server] = true
	var once sync.Once
	server.RegisterConnContext(func(ctx context.Context, _ net.Conn) context.Context {
		once.Do(func() {
			inner := ctx.Value(http.ServerContextKey).(*http.Server)
			inner.Handler = saveHeaders(inner.Handler)
			f.mu.Lock()
			defer f.mu.Unlock()
			f.serving = append(f.serving, inner)
		})
		return ctx
	})
}

// Stop closes the listeners. Requests in flight go on.
func (f *Front) Stop() error {
	defer running.CompareAndSwap(f, nil)
	return caddy.Stop()
}

// Drain waits, after Stop, until the requests in flight have ended or ctx has, and
// closes every connection that is left.
func (f *Front) Drain(ctx context.Context) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, server := range f.serving {
		if server.Shutdown(ctx) != nil {
			_ = server.Close()
		}
	}
}
