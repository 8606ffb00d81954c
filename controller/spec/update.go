package spec

import (
	"cmp"
	"slices"

	"github.com/rouse-vm/rouse/api"
)

// Updated returns s with the changes that a request names. Only the TTLs that it
// names are held to the ceilings, so a stricter policy never blocks other changes.
func (s *Spec) Updated(request api.UpdateRequest, workspace api.Policy) (Spec, error) {
	next := *s
	next.IdleTTL = firstSet(request.IdleTTL, &s.IdleTTL)
	next.TTL = firstSet(request.TTL, &s.TTL)
	next.Hooks = firstSet(request.Hooks, &s.Hooks)
	next.Schedule = firstSet(request.SnapshotSchedule, &s.Schedule)

	next.Labels = overlay(s.Labels, request.Labels)
	for _, key := range request.RemoveLabels {
		delete(next.Labels, key)
	}

	secrets, ports := firstSet(request.Secrets, &s.Secrets), firstSet(request.Ports, &s.Ports)
	if err := cmp.Or(checkSecrets(secrets), checkPorts("ports", ports), checkPorts("open_ports", request.OpenPorts)); err != nil {
		return Spec{}, err
	}
	next.Secrets = sortedSet(secrets)
	next.Ports = openPorts(ports, request.OpenPorts)
	for i, number := range request.ClosePorts {
		// A mistyped number must not pass for a port that is now closed.
		if !hasPort(next.Ports, number) {
			return Spec{}, api.Invalid(item("close_ports", i), "port %d is not open: `rouse ports list` shows those that are", number)
		}
	}
	next.Ports = slices.DeleteFunc(next.Ports, func(p api.Port) bool { return slices.Contains(request.ClosePorts, p.Port) })

	named := Spec{IdleTTL: firstSet(request.IdleTTL, nil), TTL: firstSet(request.TTL, nil), Template: s.Template, Ceilings: s.Ceilings}
	return next, cmp.Or(next.checkChangeable(), named.Within(workspace))
}
