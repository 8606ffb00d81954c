package access

import (
	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/controller/store"
	"github.com/rouse-vm/rouse/internal/grant"
)

// The causes with which a grant's life ends.
var (
	errRevoked = api.Errorf(api.CodeUnauthorized, "the credential was revoked")
	errExpired = api.Errorf(api.CodeUnauthorized, "the credential has expired")
	errRemoved = api.Errorf(api.CodeRemoved, "the sandbox was removed, and its credentials with it")
)

// Revoke ends a credential and all that came from it. A session token may revoke
// only itself and what it issued.
func (k *Keys) Revoke(caller *grant.Grant, id string) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	if target := k.byID[id]; target == nil || !owns(caller, target) {
		// The ID is not repeated, since it may be a secret given by mistake.
		return api.Errorf(api.CodeNotFound, "there is no token or link with that ID: `rouse token list` shows them")
	}
	k.dropAllLocked(errRevoked, func(token *api.Token) bool { return token.ID == id || token.IssuerID == id })
	return nil
}

// RevokeSandbox ends every credential that is limited to a sandbox.
func (k *Keys) RevokeSandbox(sandboxID string) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.dropAllLocked(errRemoved, func(token *api.Token) bool { return token.SandboxID == sandboxID })
}

// dropAllLocked deletes in one commit, so that no crash leaves a link without its issuer.
func (k *Keys) dropAllLocked(cause error, selects func(*api.Token) bool) {
	var changes []store.Change
	for id, key := range k.byID {
		if selects(&key.grant.Token) {
			k.forgetLocked(key, cause)
			changes = append(changes, rows.Delete(id))
		}
	}
	if len(changes) > 0 {
		k.db.Write(changes...)
	}
}

func (k *Keys) dropLocked(key *key, cause error) {
	if k.byID[key.grant.ID] != key {
		return
	}
	k.forgetLocked(key, cause)
	if key.grant.Kind != api.TokenTicket {
		k.db.Write(rows.Delete(key.grant.ID))
	}
}

func (k *Keys) forgetLocked(key *key, cause error) {
	delete(k.byHash, key.hash)
	delete(k.byID, key.grant.ID)
	if k.issued[key.grant.IssuerID]--; k.issued[key.grant.IssuerID] == 0 {
		delete(k.issued, key.grant.IssuerID)
	}
	if key.expiry != nil {
		key.expiry.Stop()
	}
	key.end(cause)
}
