package spec

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/rouse-vm/rouse/api"
)

// Portable returns the settings that go with a snapshot to another installation. A
// backup is meant to last, so the absolute TTL stays behind.
func (s *Spec) Portable() api.Settings {
	own := s.Inherited()
	return api.Settings{
		Image: own.Image, Command: own.Command, Env: own.Env, Labels: own.Labels, CPUs: own.CPUs, Memory: own.Memory,
		Ports: own.Ports, IdleTTL: &own.IdleTTL, Secrets: own.Secrets, Network: own.Network, NetworkPolicy: &own.NetworkPolicy,
		Hooks: own.Hooks, SnapshotSchedule: &own.Schedule,
	}
}

// Distrust takes out of an archive's settings all that would give its author something
// of this installation, and says what that was.
func Distrust(s *api.Settings) (withheld []string) {
	if len(s.Secrets) > 0 {
		withheld = append(withheld, fmt.Sprintf("its secrets (%.200s)", strings.Join(s.Secrets, ", ")))
	}
	if s.NetworkPolicy != nil && !reflect.ValueOf(*s.NetworkPolicy).IsZero() {
		withheld = append(withheld, "its network policy")
	}
	if slices.ContainsFunc(s.Ports, func(p api.Port) bool { return p.Public }) {
		withheld = append(withheld, "public access to its ports")
	}
	s.Secrets, s.NetworkPolicy, s.Ports = nil, nil, slices.Clone(s.Ports)
	for i := range s.Ports {
		s.Ports[i].Public = false
	}
	return withheld
}
