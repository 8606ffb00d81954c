// Package policy checks a sandbox's network policy document. It sends nothing
// and resolves no name.
package policy

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/rouse-vm/rouse/api"
)

// The most entries in one list.
const (
	MaxBlocks  = 16
	MaxDomains = 32
)

// maxEntry leaves room for a name of full length in any script.
const maxEntry = 1024

// refusal is why an entry cannot be in its list.
type refusal struct {
	code   api.Code
	reason string
}

func malformed(format string, args ...any) *refusal {
	return &refusal{api.CodeInvalid, fmt.Sprintf(format, args...)}
}

func notPermitted(format string, args ...any) *refusal {
	return &refusal{api.CodeEgressNotPermitted, fmt.Sprintf(format, args...)}
}

// rule gives the normal spelling of one list's entry, or refuses it.
type rule func(entry string) (string, *refusal)

// Validate checks doc for a sandbox in subnet, and returns a copy with one
// spelling per block and name and no repeats, in the order given.
//
// Its error is an *api.Error that names the field and the entry. The code is
// api.CodeEgressNotPermitted for an entry that no policy may hold, and
// api.CodeInvalid for one that is malformed or for a list that is too long.
func Validate(doc api.NetworkPolicy, subnet netip.Prefix) (api.NetworkPolicy, error) {
	own := ownSubnet(subnet.Masked())
	for _, list := range []struct {
		field   string
		entries *[]string
		limit   int
		rule    rule
	}{
		{"allow_out", &doc.AllowOut, MaxBlocks, blockRule(own.allowOut)},
		{"deny_out", &doc.DenyOut, MaxBlocks, blockRule(denyOut)},
		{"allow_in", &doc.AllowIn, MaxBlocks, blockRule(own.allowIn)},
		{"allow_out_domains", &doc.AllowOutDomains, MaxDomains, allowedDomain},
		{"deny_out_domains", &doc.DenyOutDomains, MaxDomains, domain},
	} {
		field := "network_policy." + list.field
		if len(*list.entries) > list.limit {
			return api.NetworkPolicy{}, api.Invalid(field, "has %d entries; it may have 0 to %d", len(*list.entries), list.limit)
		}
		normal, err := list.rule.apply(field, *list.entries)
		if err != nil {
			return api.NetworkPolicy{}, err
		}
		*list.entries = normal
	}
	return doc, nil
}

func (r rule) apply(field string, entries []string) ([]string, error) {
	var list []string
	for i, entry := range entries {
		at := fmt.Sprintf("%s[%d]", field, i)
		if len(entry) > maxEntry {
			return nil, api.Invalid(at, "is %d bytes long; an entry may have 1 to %d", len(entry), maxEntry)
		}
		normal, refused := r(strings.TrimSpace(entry))
		if refused != nil {
			err := api.Errorf(refused.code, "%s: %q %s", at, entry, refused.reason)
			err.Field = at
			return nil, err
		}
		if !slices.Contains(list, normal) {
			list = append(list, normal)
		}
	}
	return list, nil
}
