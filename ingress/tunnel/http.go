package tunnel

import (
	"cmp"
	"context"
	"encoding/json"
	"net/http"
	"regexp"
	"strings"

	"github.com/coder/websocket"
	"golang.org/x/net/http/httpguts"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/ingress"
	"github.com/rouse-vm/rouse/internal/grant"
	"github.com/rouse-vm/rouse/internal/splice"
)

// paths are served alike on the router's address and on the API's:
//
//	GET  /v1/sandboxes/{sb}/tunnel/{port}  a WebSocket to a port
//	POST /v1/sandboxes/{sb}/tunnel/{port}  the same checks and wake, and no connection
//	GET  /v1/sandboxes/{sb}/ssh            a WebSocket to the sandbox's SSH server
//	GET  /v1/sandboxes/{sb}/ssh/host-key   the public key of that server
var paths = regexp.MustCompile(`^/v1/sandboxes/([^/]+)/(ssh|ssh/host-key|tunnel/[^/]+)$`)

// Claims reports whether a request is for one of the Service's paths.
func (s *Service) Claims(r *http.Request) bool { return paths.MatchString(r.URL.Path) }

// SandboxIn returns the ID or name in such a path, and "" for any other.
func SandboxIn(path string) string {
	if match := paths.FindStringSubmatch(path); match != nil {
		return match[1]
	}
	return ""
}

// call is a request whose caller may use its sandbox in some way.
type call struct {
	*Service
	w      http.ResponseWriter
	r      *http.Request
	caller *grant.Grant
	id     string
	// cut ends the call's context.
	cut context.CancelCauseFunc
}

// Serve answers a request that the Service claims. If it returns an error, it has written nothing.
func (s *Service) Serve(w http.ResponseWriter, r *http.Request) error {
	match := paths.FindStringSubmatch(r.URL.Path)
	if match == nil {
		return api.Errorf(api.CodeNotFound, "%.200q is not a tunnel's path", r.URL.Path)
	}
	caller, route, err := s.authorise(r, match[1])
	if err != nil {
		return err
	}
	ctx, cut := s.watch(r.Context(), route, gateIsOn)
	defer cut(nil)
	defer context.AfterFunc(caller.Life, func() { cut(context.Cause(caller.Life)) })()
	c := call{s, w, r, caller, route.ID, cut}

	switch port, isPort := strings.CutPrefix(match[2], "tunnel/"); {
	case isPort && (r.Method == http.MethodGet || r.Method == http.MethodPost):
		return c.servePort(ctx, port)
	case r.Method != http.MethodGet:
		return api.Errorf(api.CodeMethodNotAllowed, "%.200q does not take %.20s", r.URL.Path, r.Method)
	case match[2] == "ssh":
		return c.serveSSH(ctx)
	default:
		return c.serveHostKey()
	}
}

func gateIsOn(route ingress.Route) error { return route.Gates.Check(api.GatePorts) }

// authorise finds the caller and the sandbox. It wakes nothing.
func (s *Service) authorise(r *http.Request, ref string) (caller *grant.Grant, route ingress.Route, err error) {
	token := cmp.Or(grant.Bearer(r), strings.TrimSpace(r.Header.Get(ingress.TokenHeader)))
	if token == "" {
		return nil, route, api.Errorf(api.CodeUnauthorized, "a tunnel needs a bearer token")
	}
	if caller, err = s.keys.Authenticate(token); err != nil {
		return nil, route, err
	}
	route, err = s.backend.Route(ref)
	if !caller.Sees(route.ID) {
		return nil, route, caller.ErrLimited()
	}
	return caller, route, cmp.Or(err, gateIsOn(route))
}

func (c call) servePort(ctx context.Context, digits string) error {
	port, err := api.ParsePortNumber(digits)
	if err != nil {
		return api.Invalid("port", "%v", err)
	}
	if err := c.caller.Check(api.CapabilityPorts, c.id, port); err != nil {
		return err
	}
	if c.r.Method == http.MethodPost {
		lease, err := c.backend.Admit(ctx, c.id, true)
		if err != nil {
			return err
		}
		lease.Release()
		return c.describe()
	}
	if err := c.checkUpgrade(); err != nil {
		return err
	}
	inner, err := c.connectAsAsked(ctx, port)
	if err != nil {
		return err
	}
	if outer := c.upgrade(inner.lease); outer == nil {
		splice.Reset(inner, nil)
	} else {
		_ = splice.Join(ctx, outer, inner)
	}
	return nil
}

// connectAsAsked connects before the upgrade, so that a failure is an answer with a
// code, unless the caller would rather save the round trip.
func (c call) connectAsAsked(ctx context.Context, port uint16) (inner *inner, err error) {
	switch c.r.URL.Query().Get("ahead") {
	case "true":
		if inner, err = c.connectAhead(ctx, c.id, port); err == nil {
			return inner, nil
		}
	case "", "false":
		inner, err = c.connect(ctx, c.id, port, true)
	default:
		return nil, api.Invalid("ahead", "must be true or false")
	}
	c.count(kindForward, err)
	return inner, err
}

func (c call) describe() error {
	target, _, err := c.backend.Identify(c.id)
	if err != nil {
		return err
	}
	c.w.Header().Set("Content-Type", "application/json")
	c.w.Header().Set("Cache-Control", "no-store")
	_ = json.NewEncoder(c.w).Encode(target)
	return nil
}

// checkUpgrade comes before the wake. It mostly finds a proxy that drops upgrades.
func (c call) checkUpgrade() error {
	if !httpguts.HeaderValuesContainsToken(c.r.Header["Upgrade"], "websocket") {
		return api.Invalid("Upgrade", "must be websocket, over HTTP/1.1; a proxy in front must pass on the Upgrade and Connection headers")
	}
	return nil
}

// upgrade switches to a tunnel, or answers with a refusal and returns nil.
func (c call) upgrade(lease ingress.Lease) *api.Tunnel {
	ingress.ReportWake(c.w.Header(), lease)
	// The origin does not matter: a page cannot borrow a credential that is in a header.
	socket, err := websocket.Accept(c.w, c.r, &websocket.AcceptOptions{InsecureSkipVerify: true})
	if err != nil {
		return nil
	}
	outer := api.NewTunnel(socket)
	go func() {
		// An app that has stopped reading must not hide that its client has gone.
		if <-outer.Done(); outer.Err() != nil {
			c.cut(outer.Err())
		}
	}()
	return outer
}
