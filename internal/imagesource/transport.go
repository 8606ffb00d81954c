package imagesource

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"strings"
	"time"
)

// stallLimit is how long a registry may send nothing. A pull as a whole has no
// limit, since sizes and links differ too much.
const stallLimit = time.Minute

var errStalled = fmt.Errorf("the registry sent nothing for %s", stallLimit)

// guardedTransport gives up on a silent registry, and keeps passwords off the
// wire: left alone, the library falls back to plain HTTP on private networks.
type guardedTransport struct {
	next      http.RoundTripper
	plainHTTP bool
}

func (t guardedTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.URL.Scheme != "https" && !t.plainHTTP && !isLoopback(req.URL.Hostname()) {
		return nil, fmt.Errorf("%s would be reached without TLS: allow that with --plain-http", req.URL.Host)
	}
	ctx, cancel := context.WithCancelCause(req.Context())
	watchdog := time.AfterFunc(stallLimit, func() { cancel(errStalled) })
	resp, err := t.next.RoundTrip(req.WithContext(ctx))
	watchdog.Stop()
	if err != nil {
		cancel(nil)
		return nil, err
	}
	resp.Body = &watchedBody{resp.Body, watchdog, cancel}
	return resp, nil
}

func isLoopback(host string) bool {
	address, _ := netip.ParseAddr(host)
	return address.IsLoopback() || host == "localhost" || strings.HasSuffix(host, ".localhost")
}

// watchedBody counts only the time spent in Read: a slow upload is not the registry's fault.
type watchedBody struct {
	body     io.ReadCloser
	watchdog *time.Timer
	cancel   context.CancelCauseFunc
}

func (b *watchedBody) Read(p []byte) (int, error) {
	b.watchdog.Reset(stallLimit)
	defer b.watchdog.Stop()
	return b.body.Read(p)
}

func (b *watchedBody) Close() error {
	defer b.cancel(nil)
	return b.body.Close()
}
