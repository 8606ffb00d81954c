// Package capacity accounts for what a node has only so much of: CPUs, memory
// and addresses.
package capacity

import (
	"maps"
	"slices"
	"sync"

	"github.com/rouse-vm/rouse/api"
)

// Ledger holds the reservations of a node. It is safe for concurrent use. Each
// is kept under its sandbox's ID, so none can be made or freed twice.
type Ledger struct {
	total    api.Resources
	released chan struct{}

	mu      sync.Mutex
	used    api.Resources
	holders map[string]api.Resources
}

// NewLedger returns a ledger with nothing reserved.
func NewLedger(total api.Resources) *Ledger {
	return &Ledger{total: total, released: make(chan struct{}, 1), holders: map[string]api.Resources{}}
}

// Reserve makes a reservation, or fails with api.CodeWorkspaceFull.
func (l *Ledger) Reserve(id string, need api.Resources) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if _, held := l.holders[id]; held {
		return nil
	}
	if !Covers(l.total, need) {
		return api.Errorf(api.CodeWorkspaceFull,
			"the sandbox needs %d vCPU and %s, and the whole workspace has %d vCPU and %s: give it less, or raise roused's --capacity-cpus or --capacity-memory",
			need.CPUs, need.Memory, l.total.CPUs, l.total.Memory)
	}
	if free := l.free(); !Covers(free, need) {
		return api.Errorf(api.CodeWorkspaceFull,
			"the workspace is full: the sandbox needs %d vCPU and %s, and %d of %d vCPU and %s of %s are free; park or remove another",
			need.CPUs, need.Memory, max(free.CPUs, 0), l.total.CPUs, max(free.Memory, 0), l.total.Memory)
	}
	l.add(id, need)
	return nil
}

// Adopt records a sandbox that is running already, whether or not it fits.
func (l *Ledger) Adopt(id string, size api.Resources) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if _, held := l.holders[id]; !held {
		l.add(id, size)
	}
}

func (l *Ledger) add(id string, size api.Resources) {
	l.holders[id] = size
	l.used = Sum(l.used, size)
}

// Release frees a sandbox's reservation, if it has one.
func (l *Ledger) Release(id string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.used = Difference(l.used, l.holders[id])
	delete(l.holders, id)
	select {
	case l.released <- struct{}{}:
	default:
	}
}

// Released has a signal after any Release, for one receiver.
func (l *Ledger) Released() <-chan struct{} { return l.released }

// Holders lists the sandboxes that have a reservation.
func (l *Ledger) Holders() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Collect(maps.Keys(l.holders))
}

// Reserved is the sum of the reservations.
func (l *Ledger) Reserved() api.Resources {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.used
}

// Free is what is not reserved. After Adopt it can be negative.
func (l *Ledger) Free() api.Resources {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.free()
}

func (l *Ledger) free() api.Resources { return Difference(l.total, l.used) }

// Covers reports whether have is enough for need.
func Covers(have, need api.Resources) bool {
	return have.CPUs >= need.CPUs && have.Memory >= need.Memory
}

// Sum adds two amounts.
func Sum(a, b api.Resources) api.Resources {
	return api.Resources{CPUs: a.CPUs + b.CPUs, Memory: a.Memory + b.Memory}
}

// Difference takes one amount from another.
func Difference(a, b api.Resources) api.Resources {
	return api.Resources{CPUs: a.CPUs - b.CPUs, Memory: a.Memory - b.Memory}
}
