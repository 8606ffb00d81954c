package front

import (
	"context"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"golang.org/x/sync/singleflight"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/cluster"
	"github.com/rouse-vm/rouse/controller"
)

const (
	// maxPlaces is above the IDs and names of all the sandboxes that a cluster can have.
	maxPlaces = 1 << 18
	// Anyone can ask for a name that does not exist, so lookups take turns.
	maxLookups = 32
	maxWaiting = 4096
)

// places remembers where handles were found. An entry never expires: the node that it
// leads to says when it is wrong.
type places struct {
	directory cluster.Directory
	flights   singleflight.Group
	turns     chan struct{}
	waiting   chan struct{}
	lookups   prometheus.Counter

	mu    sync.RWMutex
	nodes map[controller.Handle]*cluster.Peer
}

func newPlaces(directory cluster.Directory, registry prometheus.Registerer) *places {
	return &places{
		directory: directory, turns: make(chan struct{}, maxLookups), waiting: make(chan struct{}, maxWaiting),
		nodes: map[controller.Handle]*cluster.Peer{},
		lookups: promauto.With(registry).NewCounter(prometheus.CounterOpts{
			Name: "rouse_cluster_lookups_total", Help: "Times that this member had to ask Redis or the nodes where something is.",
		}),
	}
}

func (p *places) known(handle controller.Handle) *cluster.Peer {
	p.mu.RLock()
	defer p.mu.RUnlock()
	return p.nodes[handle]
}

func (p *places) note(handle controller.Handle, peer *cluster.Peer) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for other := range p.nodes {
		if len(p.nodes) < maxPlaces {
			break
		}
		delete(p.nodes, other)
	}
	p.nodes[handle] = peer
}

func (p *places) forget(handle controller.Handle) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.nodes, handle)
}

// find looks a handle up afresh. Callers share a lookup only until it begins, so that
// none gets an answer from before its own request.
func (p *places) find(ctx context.Context, handle controller.Handle) (*cluster.Peer, error) {
	select {
	case p.waiting <- struct{}{}:
		defer func() { <-p.waiting }()
	default:
		return nil, api.Errorf(api.CodeTooManyHeld, "%d requests already wait to find their node", maxWaiting)
	}
	found, err, _ := p.flights.Do(string(handle), func() (any, error) {
		p.turns <- struct{}{}
		defer func() { <-p.turns }()
		p.flights.Forget(string(handle))
		p.lookups.Inc()
		peer, err := p.directory.Locate(context.WithoutCancel(ctx), handle)
		if peer != nil {
			p.note(handle, peer)
		}
		return peer, err
	})
	return found.(*cluster.Peer), err
}
