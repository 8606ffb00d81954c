// Package egress is the daemon in which every guest's network ends. A sandbox is
// known by the socket that its frames arrive on. No packet is forwarded: each flow
// gets a verdict, and its bytes are then copied to an ordinary socket of the host.
package egress

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rouse-vm/rouse/egress/control"
	"github.com/rouse-vm/rouse/egress/nic"
	"github.com/rouse-vm/rouse/egress/policy"
	"github.com/rouse-vm/rouse/egress/resolver"
)

// Config is what a daemon is started with.
type Config struct {
	// Subnet holds the sandboxes' addresses.
	Subnet   netip.Prefix
	Upstream resolver.Servers
	Limits   Limits
	Log      *slog.Logger
}

type daemon struct {
	Config
	started  time.Time
	resolver *resolver.Resolver
	host     *hostAddresses
	session  atomic.Pointer[session]
	// changing is held by a call that changes sandboxes or the session.
	changing sync.Mutex

	verdicts               tally
	traffic                nic.Counters
	cacheHits, cacheMisses atomic.Uint64

	mu        sync.RWMutex
	byID      map[string]*sandbox
	byName    map[string]*sandbox
	byAddress map[netip.Addr]*sandbox
}

// Serve takes its sandboxes from the control sessions that arrive on listener,
// and serves them until ctx ends. It closes listener.
func Serve(ctx context.Context, listener net.Listener, config Config) error {
	defer listener.Close()
	host, err := openHostAddresses()
	if err != nil {
		return fmt.Errorf("open the routing table, to tell the host's own addresses: %w", err)
	}
	defer host.close()
	d := &daemon{
		Config: config, started: time.Now(), resolver: resolver.New(config.Upstream), host: host,
		byID: map[string]*sandbox{}, byName: map[string]*sandbox{}, byAddress: map[netip.Addr]*sandbox{},
	}
	var running sync.WaitGroup
	ctx, stop := context.WithCancel(ctx)
	defer func() {
		stop()
		running.Wait()
		for _, s := range d.all() {
			d.remove(s.id)
		}
	}()
	context.AfterFunc(ctx, func() { listener.Close() })
	running.Go(func() { d.closeIdle(ctx) })
	for {
		conn, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return nil
		}
		if err != nil {
			return err
		}
		running.Go(func() { d.serveSession(ctx, conn) })
	}
}

func (d *daemon) closeIdle(ctx context.Context) {
	ticker := time.NewTicker(min(d.Limits.IdleTCP, d.Limits.IdleUDP) / 2)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		for _, s := range d.all() {
			for _, f := range s.openFlows() {
				f.closeIfIdle()
			}
		}
	}
}

func (d *daemon) all() []*sandbox {
	d.mu.RLock()
	defer d.mu.RUnlock()
	return slices.Collect(maps.Values(d.byID))
}

func find[K comparable](d *daemon, index map[K]*sandbox, key K) *sandbox {
	d.mu.RLock()
	defer d.mu.RUnlock()
	return index[key]
}

func (d *daemon) known(id string) (*sandbox, error) {
	if s := find(d, d.byID, id); s != nil {
		return s, nil
	}
	return nil, fmt.Errorf("sandbox %s is not known", id)
}

// put brings a policy into force. A flow is listed before it is judged, and the
// rules change before the lists are read, so every flow meets the new rules.
func (d *daemon) put(given control.Sandbox) (*sandbox, error) {
	if given.ID == "" || !given.Address.Is4() || !d.Subnet.Contains(given.Address) {
		return nil, fmt.Errorf("sandbox %q needs an ID and an address in %s, and has %s", given.ID, d.Subnet, given.Address)
	}
	rules, err := policy.Compile(given.Policy, d.Subnet, given.Address)
	if err != nil {
		return nil, fmt.Errorf("sandbox %s: %w", given.ID, err)
	}
	if s := find(d, d.byID, given.ID); s != nil && s.address != given.Address {
		d.remove(s.id)
	}
	s, err := d.list(given, &policy.Peer{ID: given.ID, Name: given.Name, Rules: rules})
	if err != nil {
		return nil, err
	}
	for _, f := range s.openFlows() {
		f.review()
	}
	return s, nil
}

func (d *daemon) list(given control.Sandbox, current *policy.Peer) (*sandbox, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	s := d.byID[given.ID]
	if other := d.byAddress[given.Address]; other != s {
		return nil, fmt.Errorf("sandbox %s cannot have the address %s, which is taken", given.ID, given.Address)
	}
	if s == nil {
		s = newSandbox(d, given.ID, given.Address)
	} else {
		d.unname(s)
	}
	s.current.Store(current)
	d.byID[s.id], d.byAddress[s.address] = s, s
	if current.Name != "" {
		d.byName[current.Name] = s
	}
	return s, nil
}

// unname spares a name that another sandbox has taken since.
func (d *daemon) unname(s *sandbox) {
	if name := s.peer().Name; d.byName[name] == s {
		delete(d.byName, name)
	}
}

func (d *daemon) remove(id string) {
	d.mu.Lock()
	s := d.byID[id]
	if s != nil {
		delete(d.byID, id)
		delete(d.byAddress, s.address)
		d.unname(s)
	}
	d.mu.Unlock()
	if s != nil {
		s.retire()
	}
}

// PeerAt implements policy.Node.
func (d *daemon) PeerAt(address netip.Addr) policy.Peer { return find(d, d.byAddress, address).peer() }

// PeerNamed implements policy.Node.
func (d *daemon) PeerNamed(name string) policy.Peer { return d.named(name).peer() }

func (d *daemon) named(idOrName string) *sandbox {
	return cmp.Or(find(d, d.byID, idOrName), find(d, d.byName, idOrName))
}

// IsHost implements policy.Node.
func (d *daemon) IsHost(address netip.Addr) bool { return d.host.has(address) }
