package ingress

import (
	"bytes"
	"fmt"
	"strings"
	"syscall"

	"github.com/rouse-vm/rouse/api"
)

// maxGuardedLine has room for a Host field with any of the router's names.
const maxGuardedLine = 512

// errStrayCookie is a reset, so that whoever copies the connection ends it both ways.
var errStrayCookie = fmt.Errorf("a browser sent Rouse's cookie, which no app may have; call the port by its address: %w", syscall.ECONNRESET)

var cookieMark = []byte(plainCookie + "=")

// CookieGuard keeps the router's cookie out of one raw connection to a guest.
//
// Cookies ignore TCP ports. So a page that sends a browser to another sandbox's host
// name, at its own published or forwarded port, would be handed that sandbox's cookie.
// A browser's connection is for one host name: one that does not begin with a request
// to one of the router's names is left alone, whatever it carries.
type CookieGuard struct {
	namesPort func(host string) bool
	state     guardState
	// kept is the start of the line being read, and later the last bytes that passed.
	kept []byte
}

type guardState int

const (
	inRequestLine guardState = iota
	inFields
	watching
	harmless
)

// NewCookieGuard returns the guard for a connection on which nothing has been sent.
func (h *Handler) NewCookieGuard() *CookieGuard { return &CookieGuard{namesPort: h.namesPort} }

// NewClusterCookieGuard is for a node of a cluster, where any DNS name may be the custom
// domain of a sandbox on another node.
func NewClusterCookieGuard() *CookieGuard {
	return &CookieGuard{namesPort: func(host string) bool {
		name, ok := api.ParseDNSName(hostName(host))
		return ok && strings.Contains(name, ".")
	}}
}

// Check says whether the client's next bytes may be passed on. It needs to hold none
// back, since a cookie's value comes after its name.
func (g *CookieGuard) Check(p []byte) error {
	g.findHost(p)
	if g.state != watching {
		return nil
	}
	overlap := len(cookieMark) - 1
	g.kept = append(g.kept, p[:min(len(p), overlap)]...)
	if bytes.Contains(g.kept, cookieMark) || bytes.Contains(p, cookieMark) {
		return errStrayCookie
	}
	if len(p) <= overlap {
		p = g.kept
	}
	g.kept = append(g.kept[:0], p[max(0, len(p)-overlap):]...)
	return nil
}

// findHost reads on in what may be the head of the first request.
func (g *CookieGuard) findHost(p []byte) {
	for g.state == inRequestLine || g.state == inFields {
		part, rest, ended := bytes.Cut(p, []byte("\n"))
		if g.state == inFields {
			g.kept = append(g.kept, part[:min(len(part), maxGuardedLine-len(g.kept))]...)
		}
		if !ended {
			return
		}
		name, value, isField := strings.Cut(string(g.kept), ":")
		switch isHost := strings.EqualFold(name, "Host"); {
		case g.state == inRequestLine:
			g.state = inFields
		case isHost && g.namesPort(strings.TrimSpace(value)):
			g.state = watching
		case isHost || !isField:
			g.state = harmless
		}
		g.kept, p = g.kept[:0], rest
	}
}
