package grant

import (
	"context"
	"net/http"
	"sync"
	"time"
)

// lastWords is how long a handler that was cut off has to say why.
const lastWords = time.Second

// Leash ends a request whose right to go on has ended, even if its handler is
// blocked on a client that neither reads nor writes.
type Leash struct {
	cancel context.CancelCauseFunc

	mu sync.Mutex
	// w is nil once the handler has returned, when HTTP/2 must not be touched.
	w     http.ResponseWriter
	cause error
}

// NewLeash returns the context to serve a request in. Call Release before the handler returns.
func NewLeash(ctx context.Context, w http.ResponseWriter) (context.Context, *Leash) {
	ctx, cancel := context.WithCancelCause(ctx)
	return ctx, &Leash{cancel: cancel, w: w}
}

// Cut ends the request's context with a cause, and then its reads and writes.
func (l *Leash) Cut(cause error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.w == nil || l.cause != nil {
		return
	}
	l.cause = cause
	l.cancel(cause)
	control := http.NewResponseController(innermost(l.w))
	_ = control.SetReadDeadline(time.Now().Add(lastWords))
	_ = control.SetWriteDeadline(time.Now().Add(lastWords))
}

// innermost is the server's own writer, whose deadlines may be set from any goroutine.
// Those of Caddy's wrappers may not.
func innermost(w http.ResponseWriter) http.ResponseWriter {
	for {
		wrapper, ok := w.(interface{ Unwrap() http.ResponseWriter })
		if !ok {
			return w
		}
		w = wrapper.Unwrap()
	}
}

// Cause is what Cut was first given, or nil.
func (l *Leash) Cause() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.cause
}

// Release ends the context, and makes Cut do nothing.
func (l *Leash) Release() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.w = nil
	l.cancel(nil)
}

// Hold returns r with a context that also ends with g, and then cuts off w.
// Call release before the handler returns.
func (g *Grant) Hold(w http.ResponseWriter, r *http.Request) (held *http.Request, release func()) {
	if g.IsAdmin() {
		return r, func() {}
	}
	ctx, leash := NewLeash(r.Context(), w)
	stop := context.AfterFunc(g.Life, func() { leash.Cut(context.Cause(g.Life)) })
	return r.WithContext(ctx), func() { stop(); leash.Release() }
}
