package access

import (
	"cmp"
	"slices"
	"strings"

	"github.com/rouse-vm/rouse/api"
)

// Stored is a credential as the database has it.
type Stored = row

// isShared reports whether a credential is for the whole workspace. Every other is
// limited to a sandbox, and is kept only by that sandbox's node.
func isShared(token *api.Token) bool { return token.SandboxID == "" }

// Shared returns the credentials that are for the whole workspace, by ID.
func (k *Keys) Shared() (shared []Stored) {
	k.mu.RLock()
	defer k.mu.RUnlock()
	for _, key := range k.byID {
		if isShared(&key.grant.Token) {
			shared = append(shared, Stored{key.grant.Token, key.hash[:]})
		}
	}
	slices.SortFunc(shared, func(a, b Stored) int { return cmp.Compare(a.Token.ID, b.Token.ID) })
	return shared
}

// Mirror replaces those. One that is left out is revoked, with all that came from it.
func (k *Keys) Mirror(shared []Stored) {
	k.mu.Lock()
	defer k.mu.Unlock()
	wanted := make(map[string]bool, len(shared))
	for _, stored := range shared {
		if wanted[stored.Token.ID] = true; k.byID[stored.Token.ID] == nil {
			var sum hash
			copy(sum[:], stored.Hash)
			k.addLocked(stored.Token, sum)
			k.db.Write(rows.Put(stored.Token.ID, stored))
		}
	}
	revoked := map[string]bool{}
	for id, key := range k.byID {
		if isShared(&key.grant.Token) && !wanted[id] {
			revoked[id] = true
		}
	}
	k.dropAllLocked(errRevoked, func(token *api.Token) bool { return revoked[token.ID] || revoked[token.IssuerID] })
}

// IsLocal reports whether there is a credential with this ID that no other node keeps.
func (k *Keys) IsLocal(id string) bool {
	k.mu.RLock()
	defer k.mu.RUnlock()
	key := k.byID[id]
	return key != nil && !isShared(&key.grant.Token)
}

// secretSuffix names the sandbox that a session token is limited to, so that a router
// can find the node that knows the token.
func secretSuffix(token *api.Token) string {
	if token.Kind != api.TokenSession || isShared(token) {
		return ""
	}
	return "-" + token.SandboxID
}

// SandboxOf returns the ID of the sandbox that a secret says it is limited to, if any.
// It proves nothing.
func SandboxOf(secret string) string {
	rest, ours := strings.CutPrefix(secret, secretPrefix)
	if _, id, _ := strings.Cut(rest, "-"); ours {
		return id
	}
	return ""
}
