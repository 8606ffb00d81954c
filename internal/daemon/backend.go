package daemon

import (
	"context"
	"crypto/ed25519"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/controller"
	"github.com/rouse-vm/rouse/guest"
	"github.com/rouse-vm/rouse/ingress"
)

// localBackend gives the router the controller of its own process.
type localBackend struct{ controller *controller.Controller }

func (b localBackend) Route(ref string) (ingress.Route, error) {
	route, err := b.controller.Route(ref)
	return ingress.Route(route), err
}

func (b localBackend) RouteDomain(name string) (ingress.Route, error) {
	route, err := b.controller.RouteDomain(name)
	return ingress.Route(route), err
}

func (b localBackend) Peek(id string) (*guest.Client, api.Status, error) {
	return b.controller.Glance(id)
}

func (b localBackend) Admit(ctx context.Context, id string, wake bool) (ingress.Lease, error) {
	lease, err := b.controller.Admit(ctx, id, wake)
	if err != nil {
		return nil, err
	}
	return lease, nil
}

func (b localBackend) Identify(id string) (api.TunnelTarget, ed25519.PrivateKey, error) {
	return b.controller.Identify(id)
}
