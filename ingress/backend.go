package ingress

import (
	"context"
	"time"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/guest"
	"github.com/rouse-vm/rouse/internal/grant"
)

// Backend knows the sandboxes. An error meant for the caller is an *api.Error.
type Backend interface {
	// Route finds a sandbox by ID or name, from memory. It wakes nothing and is not
	// activity. Its errors are api.CodeNotFound and api.CodeRemoved.
	Route(ref string) (Route, error)
	// RouteDomain is Route for the sandbox that has a custom domain.
	RouteDomain(name string) (Route, error)
	// Peek returns a sandbox's guest, or nil if that is not serving. It wakes nothing
	// and is not activity, so the guest can be parked at any time.
	Peek(id string) (*guest.Client, api.Status, error)
	// Admit holds the caller until the sandbox runs, and caps how many it holds and
	// for how long. Without wake, a parked sandbox gives api.CodeParked.
	Admit(ctx context.Context, id string, wake bool) (Lease, error)
}

// Route is what the router needs to know before it admits a request.
type Route struct {
	ID    string
	Ports []api.Port
	Gates api.Gates
	// Current ends when the ports or the gates may have changed, or the sandbox is removed.
	Current context.Context
}

// Keys knows the credentials, from memory.
type Keys interface {
	grant.Authenticator
	// Find returns the grant of a live credential of any kind, or nil.
	Find(secret string) *grant.Grant
	// Redeem exchanges a ticket for a cookie, once.
	Redeem(ticket *grant.Grant) (api.NewToken, error)
}

// Lease is work in flight in a running sandbox, until Release.
type Lease interface {
	Guest() *guest.Client
	// Woke is the wake that the caller waited for, or an empty depth.
	Woke() (api.Depth, time.Duration)
	// Recalled reports whether a park or a copy has begun since, which another Admit would wait out.
	Recalled() bool
	Release()
}
