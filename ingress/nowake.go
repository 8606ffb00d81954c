package ingress

import (
	"errors"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/guest/channel"
)

// StatusHeader gives the sandbox's status when the router answers a no-wake path in its place.
const StatusHeader = "Rouse-Status"

// isNoWakePath reports whether a request may neither wake its sandbox nor keep it awake.
// One that writes, or opens a WebSocket, is work wherever it goes.
func isNoWakePath(r *request, port *api.Port) bool {
	return onlyReads(r.Request) && r.upgrade == "" && slices.ContainsFunc(port.NoWakePaths, func(pattern string) bool {
		pattern, isPrefix := strings.CutSuffix(pattern, "*")
		pattern, _ = url.PathUnescape(pattern)
		return r.URL.Path == pattern || isPrefix && strings.HasPrefix(r.URL.Path, pattern)
	})
}

// serveWithoutWake lets a running app answer, with no lease, and else answers for it.
func (h *Handler) serveWithoutWake(w http.ResponseWriter, r *request, t target) error {
	client, status, err := h.backend.Peek(t.ID)
	if client != nil {
		err = h.deliver(w, r, client, t.port)
		if !stoppedBeforeDelivery(err) && !errors.Is(err, channel.ErrEnded) {
			return explain(err, t.port.Port)
		}
		// Nothing held off the park.
		_, status, err = h.backend.Peek(t.ID)
	}
	if err != nil {
		return err
	}
	header := w.Header()
	header.Set(StatusHeader, string(status))
	// A parked sandbox is a healthy one. These have no app to wake.
	if status == api.StatusFailed || status == api.StatusCreating {
		return api.Errorf(api.CodeUnavailable, "the sandbox is %s, and this path does not wake it", status)
	}
	body := string(status) + "\n"
	if r.URL.Path == "/robots.txt" {
		// To a crawler any other text means that it may fetch, and so wake, everything.
		body = "User-agent: *\nDisallow: /\n"
	}
	header.Set("Content-Type", "text/plain; charset=utf-8")
	header.Set("Cache-Control", "no-store")
	w.WriteHeader(http.StatusOK)
	_, _ = io.WriteString(w, body)
	return nil
}
