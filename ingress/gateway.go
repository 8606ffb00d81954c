package ingress

import (
	"crypto/subtle"
	"net/http"
	"strings"

	"github.com/rouse-vm/rouse/api"
)

// RelayHeader marks a request from a Relay, and carries the relay token:
//
//	Rouse-Relay: TOKEN        serve this, for the caller in X-Forwarded-For and -Proto
//	Rouse-Relay: TOKEN ask    is the Host one of yours? 204 if so, and 404 if not
//
// That is all that the token allows. The caller's own credential opens the port.
const RelayHeader = "Rouse-Relay"

const askWord = "ask"

// Gateway is where a node's requests come in. It settles who the caller is, so that
// what is behind it can go by a request's RemoteAddr and TLS.
type Gateway struct {
	Router http.Handler
	// RouterServes reports, from memory, whether a host name leads to a port.
	RouterServes func(host string) bool
	// API, with APIHost, serves the requests to that host name.
	API     http.Handler
	APIHost Domain

	Proxies Proxies
	// RelayToken admits Relays. If it is empty, nothing does.
	RelayToken string
}

func (g *Gateway) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	switch relay := r.Header[RelayHeader]; {
	case len(relay) > 0:
		token, word, _ := strings.Cut(relay[0], " ")
		if token == "" || subtle.ConstantTimeCompare([]byte(token), []byte(g.RelayToken)) != 1 {
			// Not a 401: the caller's own credential is not what is wrong.
			writeProblem(w, r, api.Errorf(api.CodeUnavailable, "the router in front has the wrong relay token: give it this node's relay.token"))
			return
		}
		if word == askWord {
			g.answer(w, r)
			return
		}
		// It would name this listener's port, which is not the caller's.
		delete(w.Header(), "Alt-Svc")
		r = AsCalled(r, g.Proxies.caller(r))
	case g.Proxies.sent(r):
		r = AsCalled(r, g.Proxies.caller(r))
	}
	if g.APIHost.names(r.Host) {
		g.API.ServeHTTP(w, r)
		return
	}
	g.Router.ServeHTTP(w, r)
}

func (g *Gateway) answer(w http.ResponseWriter, r *http.Request) {
	if g.Serves(r.Host) {
		w.WriteHeader(http.StatusNoContent)
	} else {
		w.WriteHeader(http.StatusNotFound)
	}
}

// Serves reports whether a host name is one that a certificate may be got for. It
// is cheap, and wakes nothing.
func (g *Gateway) Serves(host string) bool { return g.APIHost.names(host) || g.RouterServes(host) }

// names reports whether a request's Host is the domain itself.
func (d Domain) names(host string) bool {
	return d != "" && hostName(host) == string(d)
}
