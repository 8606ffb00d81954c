package caddymodule

import (
	"context"
	"maps"
	"net/http"
	"strings"
)

// Caddy drops the request headers with _ or . in their names before any module
// runs, and can only be told to keep names that are known beforehand. So they are
// saved in front of Caddy. The context is the only way through it.
type savedHeadersKey struct{}

func saveHeaders(server *http.Server) {
	if _, saved := server.Handler.(headerSaver); !saved {
		server.Handler = headerSaver{server.Handler}
	}
}

type headerSaver struct{ next http.Handler }

func (s headerSaver) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var saved http.Header
	for name, values := range r.Header {
		if strings.ContainsAny(name, "_.") {
			if saved == nil {
				saved = http.Header{}
			}
			saved[name] = values
		}
	}
	if saved != nil {
		r = r.WithContext(context.WithValue(r.Context(), savedHeadersKey{}, saved))
	}
	s.next.ServeHTTP(w, r)
}

func restoreHeaders(r *http.Request) {
	saved, _ := r.Context().Value(savedHeadersKey{}).(http.Header)
	maps.Copy(r.Header, saved)
}
