package embedded

import (
	"net/http"
	"time"
)

// A body that the shortcut takes is short enough to be given one deadline.
const (
	maxShortBody   = 32 << 10
	shortBodyLimit = time.Minute
)

// shortcut takes ordinary HTTP/1 requests from Caddy's listener straight to the
// router, on a server that has no other route. Before it calls any module, Caddy
// copies each request for its logs and builds its placeholders, which a
// router with no logs and no placeholders has no use for.
type shortcut struct{ router, caddy http.Handler }

func (s shortcut) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.ProtoMajor != 1 || r.ContentLength < 0 || r.ContentLength > maxShortBody || r.Header["Expect"] != nil || r.Header["Upgrade"] != nil {
		s.caddy.ServeHTTP(w, r)
		return
	}
	if r.ContentLength > 0 {
		// net/http lifts it at the end of the body.
		_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(shortBodyLimit))
	}
	paced := &pacedWriter{ResponseWriter: w}
	s.router.ServeHTTP(paced, r)
	// The end of a stream is still to be written, however long ago its last bytes were.
	paced.extend()
}

// pacedWriter gives up on a caller that has stopped reading, as Caddy would.
type pacedWriter struct {
	http.ResponseWriter
	extended time.Time
}

func (w *pacedWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

// extend moves the deadline, though not for each of a burst of writes.
func (w *pacedWriter) extend() {
	if w.extended.IsZero() || time.Since(w.extended) > time.Second {
		w.extended = time.Now()
		_ = http.NewResponseController(w.ResponseWriter).SetWriteDeadline(w.extended.Add(writeIdleLimit))
	}
}

func (w *pacedWriter) WriteHeader(status int) {
	w.extend()
	w.ResponseWriter.WriteHeader(status)
}

func (w *pacedWriter) Write(p []byte) (int, error) {
	w.extend()
	return w.ResponseWriter.Write(p)
}

func (w *pacedWriter) FlushError() error {
	w.extend()
	return http.NewResponseController(w.ResponseWriter).Flush()
}
