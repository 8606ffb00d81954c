package ingress

import (
	"slices"

	"github.com/rouse-vm/rouse/api"
)

// target is the port that a host name leads to.
type target struct {
	Route
	port *api.Port
	// domain is the custom domain that led there, if one did.
	domain string
}

// find returns an open port, or nil.
func (r Route) find(number uint16) *api.Port {
	for i := range r.Ports {
		if r.Ports[i].Port == number {
			return &r.Ports[i]
		}
	}
	return nil
}

// route finds the port of a request's Host, from memory.
func (h *Handler) route(host string) (t target, err error) {
	ref, number, ok := h.domain.split(host)
	if !ok {
		return h.routeDomain(hostName(host))
	}
	if t.Route, err = h.backend.Route(ref); err != nil {
		return t, err
	}
	t.port = t.find(number)
	if err = t.Gates.Check(api.GatePreview); err == nil && t.port == nil {
		err = api.Errorf(api.CodeNotFound, "port %d of sandbox %s is not open", number, ref)
	}
	return t, err
}

func (h *Handler) routeDomain(name string) (t target, err error) {
	if t.Route, err = h.backend.RouteDomain(name); err != nil && api.CodeOf(err) != api.CodeNotFound {
		return t, err
	}
	i := slices.IndexFunc(t.Ports, func(p api.Port) bool { return slices.Contains(p.Domains, name) })
	if i < 0 {
		return target{}, api.Errorf(api.CodeNotFound, "the host name must be <port>-<id or name>.%s, or a port's custom domain", h.domain)
	}
	t.port, t.domain = &t.Ports[i], name
	return t, t.Gates.Check(api.GatePreview)
}

// Serves reports whether a host name leads to an open port of a live sandbox, by
// its own name or a custom domain. It touches only memory, and wakes nothing.
func (h *Handler) Serves(host string) bool {
	_, err := h.route(host)
	return err == nil
}
