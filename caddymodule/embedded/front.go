// Package embedded is the Caddy that runs inside roused.
package embedded

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"slices"
	"sync"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/rouse-vm/rouse/caddymodule"
	"github.com/rouse-vm/rouse/ingress"
)

// Front is the embedded Caddy.
type Front struct {
	storage Storage
	gateway *ingress.Gateway
	log     *slog.Logger
	undo    func()
	// loading is the configuration that Load has given to Caddy.
	loading *Config

	mu      sync.Mutex
	serving []*http.Server
}

// Start serves config, with gateway behind each rouse directive.
func Start(config *Config, storage Storage, gateway *ingress.Gateway, log *slog.Logger) (f *Front, err error) {
	f = &Front{storage: storage, gateway: gateway, log: log}
	if f.undo, err = caddymodule.Embed(&caddymodule.Host{Router: local{gateway}, Watch: f.watch, Storage: storage.Shared}); err != nil {
		return nil, err
	}
	if err := f.Load(config); err != nil {
		return nil, errors.Join(err, f.Stop())
	}
	return f, nil
}

// Load serves another configuration, or keeps the last if that fails. Requests and
// streams in flight go on. Calls must not overlap.
func (f *Front) Load(config *Config) error {
	if err := config.confine(f.storage); err != nil {
		return err
	}
	for _, warning := range config.Warnings {
		f.log.Warn("Caddyfile", "warning", warning)
	}
	f.loading = config
	return caddy.Run(&config.caddy)
}

type local struct{ *ingress.Gateway }

func (l local) Serves(_ context.Context, host string) (bool, error) {
	return l.Gateway.Serves(host), nil
}

func (f *Front) watch(server *caddyhttp.Server) {
	direct := f.loading.direct
	caddymodule.BeforeServing(server, func(inner *http.Server) {
		if direct {
			inner.Handler = shortcut{router: f.gateway, caddy: inner.Handler}
		}
		f.mu.Lock()
		defer f.mu.Unlock()
		if !slices.Contains(f.serving, inner) {
			f.serving = append(f.serving, inner)
		}
	})
}

// Stop closes the listeners. Requests in flight go on.
func (f *Front) Stop() error {
	defer f.undo()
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
