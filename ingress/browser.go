package ingress

import (
	"net/http"
	"net/url"
	"strings"

	"github.com/rouse-vm/rouse/api"
)

// wantsPage reports whether a request is a browser's, for something that it will show.
func wantsPage(r *http.Request) bool {
	for offer := range strings.SplitSeq(r.Header.Get("Accept"), ",") {
		switch kind, _, _ := strings.Cut(strings.ToLower(strings.TrimSpace(offer)), ";"); {
		case kind == "text/html":
			return true
		case strings.HasSuffix(kind, "json"):
			return false
		}
	}
	return false
}

func onlyReads(r *http.Request) bool {
	return r.Method == http.MethodGet || r.Method == http.MethodHead
}

// mayUseCookie reports whether a request was the wish of the user, or of a page of
// the same sandbox. SameSite cannot tell: to a browser all sandboxes are one site,
// so it sends the cookie with whatever a sibling's page asks for.
//
// A page can leave out Referer and make Origin null, but it can forge neither.
func (h *Handler) mayUseCookie(r *http.Request, sandboxID string) bool {
	site := r.Header.Get("Sec-Fetch-Site")
	if site == "same-origin" || site == "none" {
		return true
	}
	// WebSockets, CORS requests and all that can write have an Origin.
	if origin := r.Header.Get("Origin"); origin != "" {
		return h.sandboxOfPage(r, origin) == sandboxID
	}
	referer := r.Header.Get("Referer")
	from := h.sandboxOfPage(r, referer)
	switch destination := r.Header.Get("Sec-Fetch-Dest"); {
	case from == sandboxID:
		return true
	case site == "":
		// A program, or a browser on plain HTTP, which shieldResponse then restrains.
		return referer == "" || onlyReads(r) && wantsPage(r)
	case destination == "iframe":
		// The user's own application may embed a port. No sandbox may.
		return onlyReads(r) && from == notASandbox
	default:
		return onlyReads(r) && destination == "document"
	}
}

// notASandbox is no sandbox's ID.
const notASandbox = "-"

// sandboxOfPage returns the ID of the sandbox that serves a URL, or notASandbox, or
// "" if there is no telling.
func (h *Handler) sandboxOfPage(r *http.Request, address string) string {
	page, err := url.Parse(address)
	// Anyone on the path can write a page on HTTP.
	if err != nil || page.Host == "" || r.TLS != nil && page.Scheme != "https" {
		return ""
	}
	t, err := h.route(page.Host)
	if _, _, ours := h.domain.split(page.Host); !ours && api.CodeOf(err) == api.CodeNotFound {
		return notASandbox
	}
	// At another TCP port the name can lead anywhere, such as to a sibling's published port.
	if _, port, _ := strings.Cut(r.Host, ":"); port != page.Port() {
		return ""
	}
	return t.ID
}

// shieldResponse keeps what a cookie has opened from other users and other pages,
// which could get it from a cache without asking the router.
func shieldResponse(header http.Header, r *http.Request) {
	header.Add("Cache-Control", "private")
	header.Add("Vary", "Cookie, Sec-Fetch-Site")
	// On plain HTTP a browser does not say who asks, so it must be told who may look.
	if r.Header["Sec-Fetch-Site"] == nil {
		header.Set("Cross-Origin-Resource-Policy", "same-origin")
		header.Add("Content-Security-Policy", "frame-ancestors 'self'")
	}
}
