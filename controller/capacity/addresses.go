package capacity

import (
	"net/netip"
	"sync"

	"github.com/rouse-vm/rouse/api"
)

// Addresses hands out the addresses of an IPv4 subnet, all but its first (the
// network), its second (the gateway) and its last. It is safe for concurrent use.
type Addresses struct {
	subnet netip.Prefix

	mu    sync.Mutex
	taken map[netip.Addr]bool
	last  netip.Addr
}

// NewAddresses returns a pool with every address free.
func NewAddresses(subnet netip.Prefix) *Addresses {
	return &Addresses{subnet: subnet, taken: map[netip.Addr]bool{}, last: subnet.Addr().Next()}
}

// Take returns a free address. It goes round the subnet, so that one which other
// sandboxes' policies may still name is reused as late as possible.
func (a *Addresses) Take() (netip.Addr, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for range 1 << (32 - a.subnet.Bits()) {
		if a.last = a.last.Next(); !a.subnet.Contains(a.last.Next()) {
			a.last = a.subnet.Addr().Next()
		} else if !a.taken[a.last] {
			a.taken[a.last] = true
			return a.last, nil
		}
	}
	return netip.Addr{}, api.Errorf(api.CodeWorkspaceFull, "the workspace is full: all %d addresses of %s are taken; remove a sandbox", len(a.taken), a.subnet)
}

// Adopt records an address that a stored sandbox has.
func (a *Addresses) Adopt(address netip.Addr) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.taken[address] = true
	if a.subnet.Contains(address) {
		a.last = address
	}
}

// Release frees an address.
func (a *Addresses) Release(address netip.Addr) {
	a.mu.Lock()
	defer a.mu.Unlock()
	delete(a.taken, address)
}
