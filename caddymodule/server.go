package caddymodule

import (
	"bufio"
	"context"
	"net"
	"net/http"
	"sync"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
)

// BeforeServing has change called once with the http.Server under a Caddy server,
// which Caddy shows only in a connection's context. Every connection passes there
// before it is served, so none sees the change being made.
func BeforeServing(server *caddyhttp.Server, change func(*http.Server)) {
	var once sync.Once
	server.RegisterConnContext(func(ctx context.Context, _ net.Conn) context.Context {
		once.Do(func() { change(ctx.Value(http.ServerContextKey).(*http.Server)) })
		return ctx
	})
}

type connKey struct{}

type writeCloser interface{ CloseWrite() error }

func rememberConn(ctx context.Context, conn net.Conn) context.Context {
	return context.WithValue(ctx, connKey{}, conn)
}

// keepHalfClose gives an upgraded connection back the CloseWrite that Caddy hides
// when it logs requests. Without it, a tunnel would end at the first EOF.
func keepHalfClose(w http.ResponseWriter, r *http.Request) http.ResponseWriter {
	if r.Header["Upgrade"] != nil {
		if conn, ok := r.Context().Value(connKey{}).(writeCloser); ok {
			return &upgrader{w, conn}
		}
	}
	return w
}

type upgrader struct {
	http.ResponseWriter
	conn writeCloser
}

func (u *upgrader) Unwrap() http.ResponseWriter { return u.ResponseWriter }

func (u *upgrader) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffered, err := http.NewResponseController(u.ResponseWriter).Hijack()
	if _, has := conn.(writeCloser); err == nil && !has {
		conn = struct {
			net.Conn
			writeCloser
		}{conn, u.conn}
	}
	return conn, buffered, err
}
