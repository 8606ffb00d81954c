package ingress

import (
	"context"
	"sync"
	"time"

	"github.com/rouse-vm/rouse/guest"
)

type poolKey struct {
	guest *guest.Client
	port  uint16
}

func (key poolKey) connect(ctx context.Context, wait time.Duration) (stream, error) {
	conn, err := key.guest.Dial(ctx, key.port, wait)
	if err != nil {
		return nil, err
	}
	return conn.(*guest.Stream), nil
}

// pools has a pool for each port in use. A client lasts for one run of one
// sandbox, so no connection can outlive a park or reach a later owner of a name.
type pools struct {
	portWait, answerWait time.Duration

	mu  sync.RWMutex
	all map[poolKey]*pool
}

func newPools(portWait, answerWait time.Duration) *pools {
	return &pools{portWait: portWait, answerWait: answerWait, all: map[poolKey]*pool{}}
}

func (ps *pools) get(client *guest.Client, port uint16) *pool {
	key := poolKey{client, port}
	ps.mu.RLock()
	p := ps.all[key]
	ps.mu.RUnlock()
	if p != nil {
		return p
	}
	ps.mu.Lock()
	defer ps.mu.Unlock()
	if ps.all[key] == nil {
		ps.all[key] = newPool(peer{connect: key.connect, connectAhead: key.connectAhead, portWait: ps.portWait, answerWait: ps.answerWait})
		go ps.dropWhenDone(key)
	}
	return ps.all[key]
}

// dropWhenDone has nothing to close: the connections end with their channel.
func (ps *pools) dropWhenDone(key poolKey) {
	<-key.guest.Done()
	ps.mu.Lock()
	defer ps.mu.Unlock()
	delete(ps.all, key)
}
