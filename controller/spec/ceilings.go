package spec

import (
	"cmp"

	"github.com/rouse-vm/rouse/api"
)

// CheckCeilings checks ceilings themselves. prefix goes before the names of their fields.
func CheckCeilings(prefix string, c api.Ceilings) error {
	if c.MaxCPUs < 0 {
		return api.Invalid(prefix+"max_cpus", "is %d; it must be at least 1, or left out", c.MaxCPUs)
	}
	if c.MaxMemory != 0 && c.MaxMemory < minMemory {
		return api.Invalid(prefix+"max_memory", "is %s; it must be at least %s, or left out", c.MaxMemory, minMemory)
	}
	return cmp.Or(checkPeriod(prefix+"max_idle_ttl", c.MaxIdleTTL), checkPeriod(prefix+"max_ttl", c.MaxTTL))
}

// Within checks s against the workspace's ceilings and its template's. What is
// unset is under every ceiling.
func (s *Spec) Within(workspace api.Policy) error {
	return cmp.Or(s.under(workspace.Ceilings, "the workspace policy"), s.under(s.Ceilings, "template "+s.Template))
}

func (s *Spec) under(c api.Ceilings, owner string) error {
	return cmp.Or(
		checkCeiling("cpus", s.CPUs, c.MaxCPUs, owner),
		checkCeiling("memory", s.Memory, c.MaxMemory, owner),
		checkCeiling("idle_ttl", s.IdleTTL, c.MaxIdleTTL, owner),
		checkCeiling("ttl", s.TTL, c.MaxTTL, owner),
	)
}

func checkCeiling[T ~int | ~int64](field string, value, ceiling T, owner string) error {
	if ceiling != 0 && value > ceiling {
		return fieldError(api.CodePolicyViolation, field, "is %v, and %s allows at most %v", value, owner, ceiling)
	}
	return nil
}
