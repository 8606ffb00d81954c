package spec

import (
	"cmp"
	"fmt"
	"net/netip"
	"time"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/egress/policy"
)

const (
	minMemory  = 64 * api.MiB
	memoryStep = 16 * api.MiB
	maxMemory  = api.TiB

	minPeriod = api.Duration(time.Second)
	maxPeriod = api.Duration(3650 * 24 * time.Hour)
)

// Node is what a node lets a sandbox be, whatever the policy.
type Node struct {
	Cores  int
	Subnet netip.Prefix
	// NoEgress says that it has no egress daemon.
	NoEgress bool
}

// Resolve checks own settings, and merges them with a template's.
func (n Node) Resolve(template api.Template, own api.Settings) (Spec, error) {
	// Merging reorders these, and errors should point into the lists as they were given.
	if err := cmp.Or(checkPorts("ports", own.Ports), checkSecrets(own.Secrets)); err != nil {
		return Spec{}, err
	}
	s := Merge(template, own)
	err := cmp.Or(
		CheckImageName("image", s.Image),
		n.CheckSize(s.Size()),
		checkCommand("command", s.Command),
		checkEnv(s.Env),
		s.checkChangeable(),
	)
	if err == nil {
		s.NetworkPolicy, err = n.CheckNetwork(s.Network, s.NetworkPolicy)
	}
	return s, err
}

// CheckTemplate checks that a sandbox could be made from a template.
func (n Node) CheckTemplate(template api.Template) error {
	if err := cmp.Or(CheckName("name", template.Name), CheckCeilings("ceilings.", template.Ceilings)); err != nil {
		return err
	}
	s, err := n.Resolve(api.Template{Name: template.Name, Ceilings: template.Ceilings}, template.Settings)
	if err != nil {
		return err
	}
	// A size that the template leaves out is for each create to choose.
	s.CPUs, s.Memory = template.CPUs, template.Memory
	return s.Within(api.Policy{})
}

// checkChangeable checks the settings that an update can change.
func (s *Spec) checkChangeable() error {
	return cmp.Or(
		checkLabels(s.Labels),
		checkPorts("ports", s.Ports),
		checkPeriod("idle_ttl", s.IdleTTL),
		checkPeriod("ttl", s.TTL),
		checkSecrets(s.Secrets),
		checkHooks(s.Hooks),
		checkSchedule(s.Schedule),
	)
}

// CheckSize checks a sandbox's CPUs and memory.
func (n Node) CheckSize(size api.Resources) error {
	if size.CPUs < 1 || size.CPUs > n.Cores {
		return api.Invalid("cpus", "is %d; it must be from 1 to %d, the number of this node's cores", size.CPUs, n.Cores)
	}
	if size.Memory < minMemory || size.Memory > maxMemory || size.Memory%memoryStep != 0 {
		return api.Invalid("memory", "is %s; it must be a multiple of %s from %s to %s", size.Memory, memoryStep, minMemory, maxMemory)
	}
	return nil
}

func checkPeriod(field string, period api.Duration) error {
	if period != 0 && (period < minPeriod || period > maxPeriod) {
		return api.Invalid(field, "is %s; it must be from %s to %s, or none", period, minPeriod, maxPeriod)
	}
	return nil
}

// CheckNetwork checks a network policy, and returns it in normal spelling.
func (n Node) CheckNetwork(mode api.NetworkMode, doc api.NetworkPolicy) (api.NetworkPolicy, error) {
	if mode != api.NetworkByPolicy && mode != api.NetworkNone {
		return doc, api.Invalid("network", "is %.64q; it must be %s or %s", mode, api.NetworkByPolicy, api.NetworkNone)
	}
	doc, err := policy.Validate(doc, n.Subnet)
	switch {
	case err != nil:
		return doc, err
	case mode == api.NetworkNone && (doc.HasDomainRules() || len(doc.AllowOut)+len(doc.DenyOut)+len(doc.AllowIn) > 0):
		return doc, api.Invalid("network_policy", "has rules, but network is %s: drop them, or make the sandbox with network %s", mode, api.NetworkByPolicy)
	case n.NoEgress && len(doc.AllowOutDomains) > 0:
		return doc, noEgress("allow_out_domains")
	case n.NoEgress && len(doc.DenyOutDomains) > 0:
		return doc, noEgress("deny_out_domains")
	}
	return doc, nil
}

func noEgress(list string) error {
	return fieldError(api.CodeEgressNotPermitted, "network_policy."+list, "domain rules need the egress daemon, and roused runs with --no-egress")
}

func fieldError(code api.Code, field, format string, args ...any) error {
	err := api.Errorf(code, "%s: %s", field, fmt.Sprintf(format, args...))
	err.Field = field
	return err
}
