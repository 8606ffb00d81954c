// Package spec decides what a sandbox is to be: it checks what users ask for and
// merges it with templates and defaults. It keeps no state. Every error is an
// *api.Error that names the field.
package spec

import (
	"cmp"
	"maps"
	"slices"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/guest/protocol"
)

// The defaults.
const (
	BaseImage     = "base"
	defaultCPUs   = 1
	defaultMemory = 512 * api.MiB
)

// Spec is a sandbox's settings with nothing left open. It is stored. Its slices
// and maps are shared between copies, and so are replaced and never changed.
type Spec struct {
	Image         string            `json:"image"`
	Command       []string          `json:"command,omitempty"`
	Env           api.Env           `json:"env,omitempty"`
	Labels        api.Labels        `json:"labels,omitempty"`
	CPUs          int               `json:"cpus"`
	Memory        api.Size          `json:"memory"`
	Ports         []api.Port        `json:"ports,omitempty"`
	IdleTTL       api.Duration      `json:"idle_ttl,omitempty"`
	TTL           api.Duration      `json:"ttl,omitempty"`
	Secrets       []string          `json:"secrets,omitempty"`
	Network       api.NetworkMode   `json:"network"`
	NetworkPolicy api.NetworkPolicy `json:"network_policy,omitzero"`
	Hooks         api.Hooks         `json:"hooks,omitzero"`
	Schedule      api.Schedule      `json:"snapshot_schedule,omitzero"`
	// Template and Ceilings are as they were at create.
	Template string       `json:"template,omitempty"`
	Ceilings api.Ceilings `json:"ceilings,omitzero"`
}

// Merge lays own settings over a template's, which may be the zero value. Variables,
// labels, ports, secrets and hooks are merged one by one; all else is replaced.
func Merge(template api.Template, own api.Settings) Spec {
	base := template.Settings
	s := Spec{
		Image:         cmp.Or(own.Image, base.Image, BaseImage),
		Command:       own.Command,
		Env:           overlay(base.Env, own.Env),
		Labels:        overlay(base.Labels, own.Labels),
		CPUs:          cmp.Or(own.CPUs, base.CPUs, defaultCPUs),
		Memory:        cmp.Or(own.Memory, base.Memory, defaultMemory),
		Ports:         openPorts(base.Ports, own.Ports),
		IdleTTL:       firstSet(own.IdleTTL, base.IdleTTL),
		TTL:           firstSet(own.TTL, base.TTL),
		Secrets:       sortedSet(base.Secrets, own.Secrets),
		Network:       cmp.Or(own.Network, base.Network, api.NetworkByPolicy),
		NetworkPolicy: firstSet(own.NetworkPolicy, base.NetworkPolicy),
		Schedule:      firstSet(own.SnapshotSchedule, base.SnapshotSchedule),
		Hooks: api.Hooks{
			OnBoot:     cmp.Or(own.Hooks.OnBoot, base.Hooks.OnBoot),
			OnWake:     cmp.Or(own.Hooks.OnWake, base.Hooks.OnWake),
			OnFork:     cmp.Or(own.Hooks.OnFork, base.Hooks.OnFork),
			BeforePark: cmp.Or(own.Hooks.BeforePark, base.Hooks.BeforePark),
		},
		Template: template.Name,
		Ceilings: template.Ceilings,
	}
	if len(s.Command) == 0 {
		s.Command = base.Command
	}
	if own.Network == api.NetworkNone && own.NetworkPolicy == nil {
		s.NetworkPolicy = api.NetworkPolicy{}
	}
	return s
}

// Size is what the sandbox reserves while it runs.
func (s *Spec) Size() api.Resources { return api.Resources{CPUs: s.CPUs, Memory: s.Memory} }

// Main is what the sandbox runs on an image.
func (s *Spec) Main(image api.ImageConfig) protocol.Command {
	command := protocol.Command{
		Args: s.Command, Env: slices.Clone(image.Env),
		User: image.User, WorkDir: image.WorkDir, StopSignal: image.StopSignal,
	}
	if len(command.Args) == 0 {
		command.Args = slices.Concat(image.Entrypoint, image.Cmd)
	}
	for _, name := range slices.Sorted(maps.Keys(s.Env)) {
		command.Env = append(command.Env, name+"="+s.Env[name])
	}
	return command
}

func firstSet[T any](own, base *T) (value T) {
	if set := cmp.Or(own, base); set != nil {
		value = *set
	}
	return value
}

func overlay[M ~map[string]string](base, own M) M {
	if len(base)+len(own) == 0 {
		return nil
	}
	merged := M{}
	maps.Copy(merged, base)
	maps.Copy(merged, own)
	return merged
}

func sortedSet(lists ...[]string) []string {
	all := slices.Concat(lists...)
	slices.Sort(all)
	return slices.Compact(all)
}
