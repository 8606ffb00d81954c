package caddymodule

import (
	"context"
	"crypto/tls"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
)

func TestEarlyDataIsRefusedAndCaddysTrustIsFollowed(t *testing.T) {
	h := &Handler{router: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.RemoteAddr, r.TLS != nil) })}
	for want, c := range map[string]struct {
		trusted bool
		tls     *tls.ConnectionState
	}{
		"200 192.0.2.1:1234false": {},
		"200 198.51.100.1:0true":  {trusted: true},
		"425 ":                    {tls: &tls.ConnectionState{}},
	} {
		vars := map[string]any{caddyhttp.TrustedProxyVarKey: c.trusted, caddyhttp.ClientIPVarKey: "198.51.100.1"}
		w, r := httptest.NewRecorder(), httptest.NewRequestWithContext(context.WithValue(t.Context(), caddyhttp.VarsCtxKey, vars), http.MethodGet, "/", nil)
		r.TLS, r.Header["X-Forwarded-Proto"] = c.tls, []string{"https"}
		if err := h.ServeHTTP(w, r, nil); err != nil || fmt.Sprint(w.Code, " ", w.Body) != want {
			t.Errorf("got %d %s, %v; want %s", w.Code, w.Body, err, want)
		}
	}
}
