// Package caddymodule adapts the router to Caddy: the handler module, its
// Caddyfile directive, and the Caddy that roused embeds.
package caddymodule

import (
	"errors"
	"net/http"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
)

func init() { caddy.RegisterModule(Handler{}) }

// Handler serves sandboxes' ports. It answers every request that reaches it.
type Handler struct {
	// AllHeaders passes on the request headers with _ or . in their names, which
	// Caddy drops. Leave it off behind a handler such as forward_auth, whose
	// headers they could pass for. It has no effect over HTTP/3. Default: false.
	AllHeaders bool `json:"all_headers,omitempty"`

	router http.Handler
}

// CaddyModule implements caddy.Module.
func (Handler) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "http.handlers.rouse", New: func() caddy.Module { return new(Handler) }}
}

// Provision implements caddy.Provisioner.
func (h *Handler) Provision(ctx caddy.Context) error {
	front := running.Load()
	if front == nil {
		return errors.New("the rouse handler runs only inside roused")
	}
	h.router = front.router
	if server, ok := ctx.Value(caddyhttp.ServerCtxKey).(*caddyhttp.Server); ok {
		front.watch(server)
	}
	return nil
}

// ServeHTTP implements caddyhttp.MiddlewareHandler.
func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request, _ caddyhttp.Handler) error {
	if h.AllHeaders {
		restoreHeaders(r)
	}
	// The app is the server.
	if header := w.Header(); header.Get("Server") == caddyhttp.ServerHeader {
		delete(header, "Server")
	}
	h.router.ServeHTTP(w, r)
	return nil
}

var (
	_ caddy.Provisioner           = (*Handler)(nil)
	_ caddyhttp.MiddlewareHandler = (*Handler)(nil)
)
