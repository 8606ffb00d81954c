package caddymodule

import (
	"net/http"
	"net/netip"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/rouse-vm/rouse/ingress"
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
func (h *Handler) Provision(ctx caddy.Context) (err error) {
	if server, ok := ctx.Value(caddyhttp.ServerCtxKey).(*caddyhttp.Server); ok {
		server.RegisterConnContext(rememberConn)
		if h.AllHeaders {
			BeforeServing(server, saveHeaders)
		}
		if in := host.Load(); in != nil {
			in.Watch(server)
		}
	}
	h.router, err = routerOf(ctx)
	return err
}

// ServeHTTP implements caddyhttp.MiddlewareHandler.
func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request, _ caddyhttp.Handler) error {
	// Early data can be replayed, and a request is to run once. Clients then send it again.
	if r.TLS != nil && !r.TLS.HandshakeComplete {
		w.WriteHeader(http.StatusTooEarly)
		return nil
	}
	if h.AllHeaders {
		restoreHeaders(r)
	}
	// The app is the server.
	if header := w.Header(); header.Get("Server") == caddyhttp.ServerHeader {
		delete(header, "Server")
	}
	h.router.ServeHTTP(keepHalfClose(w, r), asCalled(r))
	return nil
}

// asCalled goes by Caddy's own trusted_proxies.
func asCalled(r *http.Request) *http.Request {
	if trusted, _ := caddyhttp.GetVar(r.Context(), caddyhttp.TrustedProxyVarKey).(bool); !trusted {
		return r
	}
	text, _ := caddyhttp.GetVar(r.Context(), caddyhttp.ClientIPVarKey).(string)
	caller, _ := netip.ParseAddr(text)
	return ingress.AsCalled(r, caller)
}

var (
	_ caddy.Provisioner           = (*Handler)(nil)
	_ caddyhttp.MiddlewareHandler = (*Handler)(nil)
)
