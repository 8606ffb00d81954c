package capacity

import (
	"net/netip"
	"sync"

	"github.com/rouse-vm/rouse/api"
)

// widestClaim is the length of the widest block that is taken to mean the sandboxes
// which were in it when it was written. A wider one means whichever are in it.
const widestClaim = 25

// Cursor is how far a pool has gone round its subnet. It is stored.
type Cursor struct {
	Last netip.Addr `json:"last"`
	// Lapped says that every address has had its turn.
	Lapped bool `json:"lapped,omitempty"`
}

// Addresses hands out the addresses of an IPv4 subnet, all but its first (the
// network), its second (the gateway) and its last. It is safe for concurrent use.
//
// Policies name peers by address, so a new holder must not get what was allowed to an
// old one. Each address is used once before any is used again, and none is used again
// while a policy claims it.
type Addresses struct {
	subnet netip.Prefix

	mu     sync.Mutex
	taken  map[netip.Addr]bool
	cursor Cursor
	claims map[string][]netip.Prefix // by owner
	// claimed counts each block in claims.
	claimed map[netip.Prefix]int
	// ours, if not nil, says which addresses may be handed out.
	ours func(netip.Addr) bool
}

// NewAddresses returns a pool with every address free, which goes on from a cursor.
// The zero Cursor is that of a new pool.
func NewAddresses(subnet netip.Prefix, cursor Cursor) *Addresses {
	if !subnet.Contains(cursor.Last) {
		cursor = Cursor{Last: subnet.Addr().Next()}
	}
	return &Addresses{
		subnet: subnet, cursor: cursor,
		taken: map[netip.Addr]bool{}, claims: map[string][]netip.Prefix{}, claimed: map[netip.Prefix]int{},
	}
}

// Take returns a cursor whose Last is the address that it took.
func (a *Addresses) Take() (Cursor, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	c := &a.cursor
	for range 2 << (32 - a.subnet.Bits()) {
		if c.Last = c.Last.Next(); !a.subnet.Contains(c.Last.Next()) {
			*c = Cursor{Last: a.subnet.Addr().Next(), Lapped: true}
		} else if (a.ours == nil || a.ours(c.Last)) && !a.taken[c.Last] && (!c.Lapped || !a.isClaimed(c.Last)) {
			a.taken[c.Last] = true
			return *c, nil
		}
	}
	return Cursor{}, api.Errorf(api.CodeWorkspaceFull,
		"the workspace is full: sandboxes have %d addresses of %s, and network policies name any others; remove a sandbox", len(a.taken), a.subnet)
}

func (a *Addresses) isClaimed(address netip.Addr) bool {
	for bits := widestClaim; bits <= 32; bits++ {
		if a.claimed[netip.PrefixFrom(address, bits).Masked()] > 0 {
			return true
		}
	}
	return false
}

// Claim replaces the blocks that one owner's policy names.
func (a *Addresses) Claim(owner string, blocks []netip.Prefix) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, block := range a.claims[owner] {
		if a.claimed[block]--; a.claimed[block] == 0 {
			delete(a.claimed, block)
		}
	}
	for _, block := range blocks {
		a.claimed[block]++
	}
	if a.claims[owner] = blocks; len(blocks) == 0 {
		delete(a.claims, owner)
	}
}

// Taken reports whether a sandbox has an address.
func (a *Addresses) Taken(address netip.Addr) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.taken[address]
}

// Count is how many addresses sandboxes have.
func (a *Addresses) Count() int {
	a.mu.Lock()
	defer a.mu.Unlock()
	return len(a.taken)
}

// Confine keeps the pool to a part of its subnet, which may grow.
func (a *Addresses) Confine(ours func(netip.Addr) bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.ours = ours
}

// Adopt records an address that a stored sandbox has.
func (a *Addresses) Adopt(address netip.Addr) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.taken[address] = true
}

// Release frees an address.
func (a *Addresses) Release(address netip.Addr) {
	a.mu.Lock()
	defer a.mu.Unlock()
	delete(a.taken, address)
}
