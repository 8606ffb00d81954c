package ingress

import (
	"context"
	"time"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/guest"
)

// Backend knows the sandboxes. An error meant for the caller is an *api.Error.
type Backend interface {
	// Route finds a sandbox by ID or name, from memory. It wakes nothing and is not
	// activity. Its errors are api.CodeNotFound and api.CodeRemoved.
	Route(ref string) (Route, error)
	// Admit holds the caller until the sandbox runs, and caps how many it holds and
	// for how long. Without wake, a parked sandbox gives api.CodeParked.
	Admit(ctx context.Context, id string, wake bool) (Lease, error)
}

// Route is what the router needs to know before it admits a request.
type Route struct {
	ID    string
	Ports []api.Port
}

// Lease is work in flight in a running sandbox, until Release.
type Lease interface {
	Guest() *guest.Client
	// Woke is the wake that the caller waited for, or an empty depth.
	Woke() (api.Depth, time.Duration)
	Release()
}
