package ingress

import (
	"context"
	"io"
	"log/slog"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/controller/access"
	"github.com/rouse-vm/rouse/controller/access/accesstest"
	"github.com/rouse-vm/rouse/guest"
)

const asBrowser = "Accept: text/html,application/xhtml+xml,*/*;q=0.8"

// accessRig is a rig with real credentials, whose sandbox has ports that can change,
// and a sibling called "other".
type accessRig struct {
	*rig
	keys *access.Keys

	// Guarded by rig.mu.
	route   Route
	reroute func()
	status  api.Status
}

func newAccessRig(tb testing.TB, app http.HandlerFunc, ports ...api.Port) *accessRig {
	tb.Helper()
	r := &accessRig{rig: newRig(tb, app), keys: accesstest.Keys(tb, token), reroute: func() {}, status: api.StatusRunning}
	r.front.Close()
	r.handler = New(Config{Backend: r, Domain: "test", Keys: r.keys, Logger: slog.New(slog.DiscardHandler)})
	r.front = serveBoth(r.handler)
	if ports == nil {
		ports = []api.Port{{Port: 80, Public: true}, {Port: 81}, {Port: 82, Public: true, H2C: true}}
	}
	r.change(func(route *Route) { route.ID, route.Ports = "id1", ports })
	return r
}

func (r *accessRig) change(edit func(*Route)) {
	r.locked(func() {
		r.route.Ports = slices.Clone(r.route.Ports)
		edit(&r.route)
		r.reroute()
		r.route.Current, r.reroute = context.WithCancel(context.Background())
	})
}

func (r *accessRig) Route(ref string) (route Route, err error) {
	switch ref {
	case "other":
		return Route{ID: "id2", Ports: []api.Port{{Port: 81}}, Current: context.Background()}, nil
	case "id1", "my-box":
		r.locked(func() { route = r.route })
		return route, nil
	default:
		return r.rig.Route(ref)
	}
}

func (r *accessRig) RouteDomain(string) (Route, error) { return r.Route("id1") }

func (r *accessRig) Peek(string) (client *guest.Client, status api.Status, _ error) {
	r.locked(func() {
		if status = r.status; status == api.StatusRunning {
			client = r.guest
		}
	})
	return client, status, nil
}

func (r *accessRig) issue(kind api.TokenKind, sandboxID string, port uint16, life time.Duration) api.NewToken {
	r.t.Helper()
	made, err := r.keys.Issue(r.keys.Find(token), api.Token{
		Kind: kind, Capabilities: []api.Capability{api.CapabilityPorts}, SandboxID: sandboxID, Port: port,
	}, life)
	check(r.t, err)
	return made
}

// forPrivate is a credential for the port of privateHost.
func (r *accessRig) forPrivate(kind api.TokenKind) api.NewToken {
	return r.issue(kind, "id1", 81, time.Hour)
}

func (r *accessRig) revoke(made api.NewToken) { check(r.t, r.keys.Revoke(r.keys.Find(token), made.ID)) }

func (r *accessRig) wantNoAdmission() {
	r.t.Helper()
	if n := r.admitted.Load(); n != 0 {
		r.t.Errorf("%d requests were admitted", n)
	}
}

func cookieField(secret string) string { return "Cookie: " + plainCookie + "=" + secret }

// recite answers with the request's target, Host and fields.
func recite(w http.ResponseWriter, r *http.Request) {
	_, _ = io.WriteString(w, r.RequestURI+"\r\nHost: "+r.Host+"\r\n")
	_ = r.Header.Write(w)
}
