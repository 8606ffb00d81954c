package controller

import (
	"context"
	"reflect"
	"slices"
	"strings"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/controller/spec"
	"github.com/rouse-vm/rouse/guest"
)

// Route is what a router needs to know of a sandbox.
type Route struct {
	ID    string
	Ports []api.Port
	Gates api.Gates
	// Current ends when the ports or the gates may have changed, or the sandbox is
	// removed. Whoever keeps a stream open should then ask again.
	Current context.Context
}

// Route finds a sandbox by ID or name, from memory. It wakes nothing and is not activity.
func (c *Controller) Route(ref string) (Route, error) {
	sb, err := c.sandboxes.find(ref)
	if err != nil {
		return Route{}, err
	}
	return c.route(sb)
}

// RouteDomain is Route for the sandbox that has, or last had, a custom domain.
func (c *Controller) RouteDomain(name string) (Route, error) {
	sb := c.sandboxes.findDomain(name)
	if sb == nil {
		return Route{}, api.Errorf(api.CodeNotFound, "no port has the domain %.64q", name)
	}
	return c.route(sb)
}

func (c *Controller) route(sb *sandbox) (Route, error) {
	sb.mu.Lock()
	defer sb.mu.Unlock()
	if sb.rec.gone() {
		return Route{}, errRemoved(&sb.rec)
	}
	if sb.routed == nil {
		sb.routed, sb.reroute = context.WithCancel(context.Background())
	}
	return Route{ID: sb.id, Ports: sb.rec.Spec.Ports, Gates: c.Gates(), Current: sb.routed}, nil
}

// Glance is Peek with the sandbox's status, for a request that must not wake it.
func (c *Controller) Glance(id string) (*guest.Client, api.Status, error) {
	sb, err := c.sandboxes.find(id)
	if err != nil {
		return nil, "", err
	}
	_, g, err := c.Peek(id)
	return g, sb.record().Status, err
}

// rerouteLocked ends the Current of every Route that was given out.
func (sb *sandbox) rerouteLocked() {
	if sb.routed != nil {
		sb.reroute()
		sb.routed = nil
	}
}

// Gates are the workspace's gates, from memory.
func (n *node) Gates() api.Gates { return *n.gates.Load() }

func (c *Controller) setGates(gates api.Gates) {
	c.gates.Store(&gates)
	for _, sb := range c.sandboxes.all() {
		sb.mu.Lock()
		sb.rerouteLocked()
		sb.mu.Unlock()
	}
}

// checkPorts checks the ports that are new or changed against the gates and against
// other sandboxes. id is empty for a new sandbox. The caller holds changing.
func (c *Controller) checkPorts(id string, before, after []api.Port) error {
	for _, port := range after {
		if slices.ContainsFunc(before, func(old api.Port) bool { return reflect.DeepEqual(old, port) }) {
			continue
		}
		if err := c.checkPortGates(port); err != nil {
			return err
		}
		for _, domain := range port.Domains {
			if strings.HasSuffix("."+domain, "."+c.config.Domain) {
				return api.Invalid("domains", "%s is within %s, where names follow from sandboxes' names: use a name outside it", domain, c.config.Domain)
			}
			if domain == c.config.APIHost {
				return api.Invalid("domains", "%s is the API's own name (--api-host): use another", domain)
			}
		}
		if err := c.checkUnclaimed(id, port); err != nil {
			return err
		}
		for _, domain := range port.Domains {
			if err := c.checkSupplied(HandleDomain.Of(domain)); err != nil {
				return err
			}
		}
	}
	return nil
}

// checkPortGates lets a port be published while previews are off. Its URL then refuses.
func (c *Controller) checkPortGates(port api.Port) error {
	gates := c.Gates()
	if port.Publish == "" {
		return gates.Check(api.GatePreview)
	}
	if err := gates.Check(api.GatePorts); err != nil || len(port.Domains) == 0 {
		return err
	}
	return gates.Check(api.GatePreview)
}

func (c *Controller) checkUnclaimed(id string, port api.Port) error {
	if port.Publish == "" && len(port.Domains) == 0 {
		return nil
	}
	for _, sb := range c.sandboxes.all() {
		// One that is being removed keeps its claims, since the removal can fail.
		if other := sb.record(); other.ID != id && other.Status != terminated {
			for _, held := range other.Spec.Ports {
				if shared := spec.Shared(port, held); shared != "" {
					return api.Errorf(api.CodeAlreadyExists, "port %d of sandbox %s already has %s", held.Port, other.ref(), shared)
				}
			}
		}
	}
	return nil
}
