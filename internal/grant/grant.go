// Package grant says what the holder of a credential may do, and for how long.
package grant

import (
	"context"
	"net/http"
	"slices"
	"strings"

	"github.com/rouse-vm/rouse/api"
)

// Authenticator turns the admin token or a session token into its grant, from
// memory. Anything else gives api.CodeUnauthorized.
type Authenticator interface {
	Authenticate(secret string) (*Grant, error)
}

// Bearer returns the token in a request's Authorization header, or "".
func Bearer(r *http.Request) string {
	if scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
		return strings.TrimSpace(token)
	}
	return ""
}

// Grant is a credential that was valid when it was found. It never changes.
type Grant struct {
	api.Token
	// Life ends when it is revoked or expires, with an *api.Error as the cause.
	Life context.Context
}

// IsAdmin reports whether g may do everything.
func (g *Grant) IsAdmin() bool { return g.Kind == api.TokenAdmin }

// Has reports whether g has a capability, wherever that may be.
func (g *Grant) Has(capability api.Capability) bool {
	return g.IsAdmin() || slices.Contains(g.Capabilities, capability)
}

// Sees reports whether a sandbox is within g's limit. An empty ID stands for all of them.
func (g *Grant) Sees(sandboxID string) bool { return g.SandboxID == "" || g.SandboxID == sandboxID }

// Check returns an api.CodeForbidden unless g has a capability on a sandbox and
// port. An empty ID stands for all sandboxes, and port 0 for all ports.
func (g *Grant) Check(capability api.Capability, sandboxID string, port uint16) error {
	switch {
	case !g.Has(capability):
		return api.Errorf(api.CodeForbidden, "this needs the %s capability, which the token does not have", capability)
	case !g.Sees(sandboxID):
		return g.ErrLimited()
	case g.Port != 0 && g.Port != port:
		return api.Errorf(api.CodeForbidden, "the token is limited to port %d", g.Port)
	}
	return nil
}

// ErrLimited refuses what lies outside g's sandbox, without saying whether that exists.
func (g *Grant) ErrLimited() error {
	return api.Errorf(api.CodeForbidden, "the token is limited to sandbox %s", g.SandboxID)
}
