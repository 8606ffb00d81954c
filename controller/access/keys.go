// Package access keeps a workspace's credentials: session tokens, links, tickets
// and the cookies that tickets become. Only their hashes are kept, and finding one
// touches only memory. Its writes are queued: the caller flushes them.
package access

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/controller/store"
	"github.com/rouse-vm/rouse/internal/grant"
)

const (
	// secretPrefix lets people and scanners tell what a leaked secret is.
	secretPrefix = "rouse_"
	// maxIssued is the most credentials from one issuer, so that no token can use up another's room.
	maxIssued = 20_000
)

const rows = store.Table[row]("tokens")

type row struct {
	Token api.Token `json:"token"`
	// Hash is of 128 random bits, so it needs neither salt nor stretching.
	Hash []byte `json:"hash"`
}

type hash = [sha256.Size]byte

// key is a live credential.
type key struct {
	grant  grant.Grant
	hash   hash
	end    context.CancelCauseFunc
	expiry *time.Timer
}

// Keys are the live credentials. It is safe for concurrent use.
type Keys struct {
	db *store.DB

	mu     sync.RWMutex
	byHash map[hash]*key
	// byID and issued leave out the admin token, and what it issues is under "".
	byID   map[string]*key
	issued map[string]int
}

// Open reads the stored credentials. An empty admin token opens nothing.
func Open(db *store.DB, adminToken string) (*Keys, error) {
	stored, err := rows.All(db)
	if err != nil {
		return nil, err
	}
	k := &Keys{db: db, byHash: map[hash]*key{}, byID: map[string]*key{}, issued: map[string]int{}}
	admin := api.Token{ID: "admin", Kind: api.TokenAdmin, Capabilities: api.Capabilities()}
	k.byHash[sha256.Sum256([]byte(adminToken))] = &key{grant: grant.Grant{Token: admin, Life: context.Background()}}
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, row := range stored {
		var sum hash
		copy(sum[:], row.Hash)
		k.addLocked(row.Token, sum)
	}
	return k, nil
}

// Close stops expiry from writing to the database.
func (k *Keys) Close() {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, key := range k.byID {
		if key.expiry != nil {
			key.expiry.Stop()
		}
	}
	clear(k.byID)
}

// Find returns the grant of a live credential of any kind, or nil. Secrets are
// compared by hash, so timing gives away nothing of them.
func (k *Keys) Find(secret string) *grant.Grant {
	if secret == "" {
		return nil
	}
	sum := sha256.Sum256([]byte(secret))
	k.mu.RLock()
	key := k.byHash[sum]
	k.mu.RUnlock()
	// The timer stands still while the host is suspended.
	if key == nil || key.expiry != nil && time.Now().After(key.grant.ExpiresAt) {
		return nil
	}
	return &key.grant
}

// Authenticate implements grant.Authenticator.
func (k *Keys) Authenticate(secret string) (*grant.Grant, error) {
	switch g := k.Find(secret); {
	case g == nil:
		return nil, api.Errorf(api.CodeUnauthorized, "the token is not valid: it is wrong, has expired or was revoked")
	case g.Kind != api.TokenAdmin && g.Kind != api.TokenSession:
		return nil, api.Errorf(api.CodeUnauthorized, "this is the secret of a %s, which works only with its URL: `rouse token create` makes a token", g.Kind)
	default:
		return g, nil
	}
}

// Issue makes a credential that lasts for life, or if that is zero for good, and
// never longer than its issuer. The caller has checked that the issuer may.
func (k *Keys) Issue(issuer *grant.Grant, token api.Token, life time.Duration) (api.NewToken, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if !issuer.IsAdmin() {
		token.IssuerID = issuer.ID
	}
	return k.issueLocked(token, life)
}

func (k *Keys) issueLocked(token api.Token, life time.Duration) (api.NewToken, error) {
	token.ID, token.CreatedAt, token.ExpiresAt = "tok"+strings.ToLower(rand.Text()[:13]), time.Now().UTC(), time.Time{}
	if life != 0 {
		token.ExpiresAt = token.CreatedAt.Add(life)
	}
	if token.IssuerID != "" {
		issuer := k.byID[token.IssuerID]
		if issuer == nil {
			return api.NewToken{}, errRevoked
		}
		if limit := issuer.grant.ExpiresAt; !limit.IsZero() && (life == 0 || limit.Before(token.ExpiresAt)) {
			token.ExpiresAt = limit
		}
	}
	if k.issued[token.IssuerID] >= maxIssued {
		return api.NewToken{}, api.Errorf(api.CodeTooLarge, "this token has issued %d credentials that are still live, which is the most: revoke some", maxIssued)
	}
	secret := secretPrefix + strings.ToLower(rand.Text()) + secretSuffix(&token)
	sum := sha256.Sum256([]byte(secret))
	k.addLocked(token, sum)
	// A ticket is never stored, so no crash can bring back one that was used.
	if token.Kind != api.TokenTicket {
		k.db.Write(rows.Put(token.ID, row{token, sum[:]}))
	}
	return api.NewToken{Token: token, Secret: secret}, nil
}

func (k *Keys) addLocked(token api.Token, sum hash) {
	life, end := context.WithCancelCause(context.Background())
	key := &key{grant: grant.Grant{Token: token, Life: life}, hash: sum, end: end}
	if !token.ExpiresAt.IsZero() {
		key.expiry = time.AfterFunc(time.Until(token.ExpiresAt), func() {
			k.mu.Lock()
			defer k.mu.Unlock()
			k.dropLocked(key, errExpired)
		})
	}
	k.byHash[sum], k.byID[token.ID] = key, key
	k.issued[token.IssuerID]++
}

// Redeem exchanges a ticket for a cookie, once.
func (k *Keys) Redeem(ticket *grant.Grant) (api.NewToken, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	key := k.byID[ticket.ID]
	if key == nil || ticket.Kind != api.TokenTicket {
		return api.NewToken{}, errRevoked
	}
	k.dropLocked(key, errRevoked)
	cookie := ticket.Token
	cookie.Kind = api.TokenCookie
	return k.issueLocked(cookie, CookieLife)
}

// List returns the credentials that a caller may revoke, oldest first. With a
// sandbox's ID, it returns only those that are limited to it.
func (k *Keys) List(caller *grant.Grant, sandboxID string) (tokens []api.Token) {
	k.mu.RLock()
	for _, key := range k.byID {
		if owns(caller, key) && (sandboxID == "" || key.grant.SandboxID == sandboxID) {
			tokens = append(tokens, key.grant.Token)
		}
	}
	k.mu.RUnlock()
	slices.SortFunc(tokens, func(a, b api.Token) int { return cmp.Or(a.CreatedAt.Compare(b.CreatedAt), cmp.Compare(a.ID, b.ID)) })
	return tokens
}

func owns(caller *grant.Grant, key *key) bool {
	return caller.IsAdmin() || key.grant.ID == caller.ID || key.grant.IssuerID == caller.ID
}
