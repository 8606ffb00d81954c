package controller

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/rouse-vm/rouse/api"
)

// Handle is something that a request goes by, and so leads to the node that has it.
type Handle string

// The kinds of Handle. Each is followed by the ID, name or key.
const (
	HandleSandbox   Handle = "sandbox/"
	HandleDomain    Handle = "domain/"
	HandleSnapshot  Handle = "snapshot/"
	HandleOperation Handle = "operation/"
	HandleToken     Handle = "token/"
	HandleImage     Handle = "image/"
	// HandleKey is an idempotency key.
	HandleKey Handle = "key/"
)

// Of returns the handle of this kind with an ID, name or key.
func (h Handle) Of(name string) Handle { return h + Handle(name) }

// Split is the reverse of Of.
func (h Handle) Split() (kind Handle, name string) {
	word, name, _ := strings.Cut(string(h), "/")
	return Handle(word + "/"), name
}

// Holding says how a node has a Handle. The later ones count for more.
type Holding int

// The ways to have a Handle.
const (
	NotHeld Holding = iota
	// HeldBefore is a removed sandbox's, which any other may take.
	HeldBefore
	// Claimed is one that a request in flight is about to take.
	Claimed
	Held
)

// Holds looks a handle up. Those of sandboxes and domains touch only memory.
func (c *Controller) Holds(handle Handle) Holding {
	var found bool
	switch kind, name := handle.Split(); kind {
	case HandleSandbox:
		sb, _ := c.sandboxes.find(name)
		return sb.holding()
	case HandleDomain:
		return c.sandboxes.findDomain(name).holding()
	case HandleSnapshot:
		_, err := c.GetSnapshot(context.Background(), name)
		found = err == nil
	case HandleOperation:
		_, err := c.history.Operation(name)
		found = err == nil
	case HandleToken:
		found = c.keys.IsLocal(name)
	case HandleImage:
		digests, _ := c.config.Images.Digests()
		found = slices.Contains(digests, name)
	case HandleKey:
		found = c.history.KnowsKey(name)
	}
	if found {
		return Held
	}
	return NotHeld
}

func (sb *sandbox) holding() Holding {
	if sb == nil {
		return NotHeld
	}
	sb.mu.Lock()
	defer sb.mu.Unlock()
	if sb.rec.Status == terminated {
		return HeldBefore
	}
	return Held
}

// HandlesVersion changes whenever Handles may have.
func (c *Controller) HandlesVersion() uint64 { return c.sandboxes.version.Load() }

// Handles lists the IDs, names and custom domains of sandboxes.
func (c *Controller) Handles() map[Handle]Holding {
	r := c.sandboxes
	r.mu.RLock()
	ids, names, domains := maps.Clone(r.byID), maps.Clone(r.byName), maps.Clone(r.byDomain)
	r.mu.RUnlock()
	handles := make(map[Handle]Holding, len(ids)+len(names)+len(domains))
	add := func(kind Handle, sandboxes map[string]*sandbox) {
		for name, sb := range sandboxes {
			handles[kind.Of(name)] = sb.holding()
		}
	}
	add(HandleSandbox, ids)
	add(HandleSandbox, names)
	add(HandleDomain, domains)
	return handles
}

// UsedKeys returns when each idempotency key that has started an operation expires.
func (c *Controller) UsedKeys() (map[string]time.Time, error) { return c.history.Keys() }

// Yield takes a name or a domain from its sandbox, because one on another node has it.
func (c *Controller) Yield(ctx context.Context, handle Handle, toNode string) error {
	kind, name := handle.Split()
	sb := c.sandboxes.findDomain(name)
	if kind == HandleSandbox {
		sb, _ = c.sandboxes.find(name)
	}
	if sb == nil || sb.id == name {
		return api.Errorf(api.CodeNotFound, "no sandbox can give up %s", handle)
	}
	return c.change(ctx, func() error {
		sb.mu.Lock()
		defer sb.mu.Unlock()
		ports := slices.Clone(sb.rec.Spec.Ports)
		if kind == HandleSandbox && sb.rec.Name == name {
			c.sandboxes.put(sb, name, "")
			sb.rec.Name = ""
			c.publishLocked(sb)
		} else if kind == HandleDomain {
			for i := range ports {
				ports[i].Domains = slices.DeleteFunc(slices.Clone(ports[i].Domains), func(domain string) bool { return domain == name })
			}
			c.sandboxes.putDomains(sb, sb.rec.Spec.Ports, ports)
			sb.rec.Spec.Ports = ports
		}
		sb.rerouteLocked()
		sb.tellLocked(api.Event{Kind: api.EventWarning, Message: "it has lost " + name + " to a sandbox on node " + toNode + "; its ID still reaches it"})
		return nil
	})
}
