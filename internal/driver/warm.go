package driver

import (
	"context"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/controller"
)

// pingTime is how long a paused VM has to show that it is alive.
const pingTime = 2 * time.Second

// warmCache keeps the paused VMs of parked sandboxes, up to a total of private
// memory. Their images are durable, so evicting one costs only time.
type warmCache struct {
	mu      sync.Mutex
	limit   api.Size
	held    api.Size
	entries []warmEntry // oldest first
	// dying holds the VMs that were evicted and may still have their folder's lock.
	dying map[controller.Key]paused
}

type warmEntry struct {
	paused
	size api.Size
}

func (p paused) close() {
	defer p.hold(unix.LOCK_EX)()
	p.VM.Close()
}

func newWarmCache(limit api.Size) *warmCache {
	return &warmCache{limit: limit, dying: map[controller.Key]paused{}}
}

func (c *warmCache) isOn() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.limit > 0
}

// put takes over a VM, and ends it or older ones if there is no room.
func (c *warmCache) put(p paused) {
	usage, err := p.VM.Usage()
	size := usage.Memory
	c.mu.Lock()
	limit := c.limit
	fits := err == nil && size <= limit && limit > 0
	if fits {
		c.entries, c.held = append(c.entries, warmEntry{p, size}), c.held+size
	}
	c.mu.Unlock()
	if !fits {
		p.close()
	}
	c.shrink(limit)
}

// take returns a sandbox's paused VM, if it has one that answers. It spends the memory
// image meanwhile.
func (c *warmCache) take(ctx context.Context, key controller.Key) (paused, bool, error) {
	p, ok := c.remove(key)
	if !ok {
		return p, false, nil
	}
	ctx, cancel := context.WithTimeout(ctx, pingTime)
	defer cancel()
	answered := make(chan bool, 1)
	go func() { answered <- p.VM.Ping(ctx) == nil }()
	p.Spent = p.Spend() == nil
	if <-answered {
		return p, true, nil
	}
	// No vCPU has run, so the image is whole.
	p.close()
	return paused{}, false, p.setMark(markParked)
}

// evict returns once a sandbox has no paused VM.
func (c *warmCache) evict(key controller.Key) {
	if p, ok := c.remove(key); ok {
		p.close()
	}
}

func (c *warmCache) remove(key controller.Key) (p paused, ok bool) {
	c.mu.Lock()
	if at := slices.IndexFunc(c.entries, func(e warmEntry) bool { return e.key == key }); at >= 0 {
		p, ok = c.entries[at].paused, true
		c.held -= c.entries[at].size
		c.entries = slices.Delete(c.entries, at, at+1)
	}
	dying, isDying := c.dying[key]
	c.mu.Unlock()
	if isDying {
		dying.close()
	}
	return p, ok
}

// shrink evicts the oldest VMs until the rest hold at most keep.
func (c *warmCache) shrink(keep api.Size) {
	for {
		c.mu.Lock()
		if c.held <= keep || len(c.entries) == 0 {
			c.mu.Unlock()
			return
		}
		oldest := c.entries[0]
		c.entries, c.held = slices.Delete(c.entries, 0, 1), c.held-oldest.size
		c.dying[oldest.key] = oldest.paused
		c.mu.Unlock()

		oldest.close()

		c.mu.Lock()
		if c.dying[oldest.key].VM == oldest.VM {
			delete(c.dying, oldest.key)
		}
		c.mu.Unlock()
	}
}

func (c *warmCache) close() {
	c.mu.Lock()
	c.limit = 0
	c.mu.Unlock()
	c.shrink(-1)
}
