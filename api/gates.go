package api

import "fmt"

// Gate names a feature that the workspace policy can turn off.
type Gate string

// The gates.
const (
	// GatePorts covers port-forward, SSH and published TCP ports.
	GatePorts Gate = "ports"
	// GatePreview covers ports' URLs, their custom domains, and links to them.
	GatePreview Gate = "preview"
	// GateEgressDomains covers the domain rules of network policies.
	GateEgressDomains Gate = "egress_domains"
)

// AllGates lists every gate.
func AllGates() []Gate { return []Gate{GatePorts, GatePreview, GateEgressDomains} }

// Gates turns features off. All are on at first, and a change keeps those that it leaves out.
type Gates struct {
	Ports         *bool `json:"ports,omitempty" doc:"Port-forward, SSH and published TCP ports."`
	Preview       *bool `json:"preview,omitempty" doc:"Ports' URLs, their custom domains, and links to them."`
	EgressDomains *bool `json:"egress_domains,omitempty" doc:"The domain rules of network policies."`
}

func (g *Gates) setting(gate Gate) **bool {
	switch gate {
	case GatePorts:
		return &g.Ports
	case GatePreview:
		return &g.Preview
	case GateEgressDomains:
		return &g.EgressDomains
	default:
		return new(new(false))
	}
}

// On reports whether a gate is on.
func (g Gates) On(gate Gate) bool {
	on := *g.setting(gate)
	return on == nil || *on
}

// With returns g with one gate on or off.
func (g Gates) With(gate Gate, on bool) Gates {
	*g.setting(gate) = &on
	return g
}

// Check returns nil if a gate is on, and else a CodeFeatureOff that says what to do instead.
func (g Gates) Check(gate Gate) error {
	if g.On(gate) {
		return nil
	}
	what, hint := "domain rules", "allow addresses with allow_out instead"
	switch {
	case gate == GatePorts:
		what, hint = "tunnels and published ports", ""
	case gate == GatePreview && g.On(GatePorts):
		what, hint = "preview URLs", "`rouse port-forward SB PORT` reaches a port from your machine instead"
	case gate == GatePreview:
		what, hint = "preview URLs", ""
	}
	if hint == "" {
		hint = fmt.Sprintf("`rouse capability enable %s` turns them on", gate)
	}
	return Errorf(CodeFeatureOff, "%s are off in this workspace (the %s gate): %s", what, gate, hint)
}

// Overlay returns g with the settings that changes names, and every gate spelled out.
func (g Gates) Overlay(changes Gates) Gates {
	for _, gate := range AllGates() {
		if *changes.setting(gate) == nil {
			g = g.With(gate, g.On(gate))
		} else {
			g = g.With(gate, changes.On(gate))
		}
	}
	return g
}
