package cluster

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/singleflight"

	"github.com/rouse-vm/rouse/cluster/trust"
)

// nodesKey is a hash of sealed Records by name.
const nodesKey = Prefix + "nodes"

// freshEnough is how old a reading may be for Freshen.
const freshEnough = 100 * time.Millisecond

// ErrOtherKey says that Redis has nodes, and that none of them shares our key.
var ErrOtherKey = errors.New("the nodes in this Redis have another cluster key: give this member the same file, or another database")

// Roster is one member's view of the nodes. It never drops a node because Redis has:
// one that is away still has its sandboxes and their names.
type Roster struct {
	redis    *redis.Client
	sealer   trust.Sealer
	identity trust.Identity
	log      *slog.Logger

	life    context.Context
	end     context.CancelFunc
	workers sync.WaitGroup
	reads   singleflight.Group
	readAt  atomic.Pointer[time.Time]
	failing atomic.Bool

	mu      sync.RWMutex
	records map[string]Record
	peers   map[string]*Peer
	sorted  []*Peer
}

// NewRoster starts from the records that were known before, and reads Redis at every Beat.
func NewRoster(client *redis.Client, key trust.Key, identity trust.Identity, known []Record, log *slog.Logger) *Roster {
	r := &Roster{
		redis: client, sealer: key.Sealer("nodes"), identity: identity, log: log,
		records: map[string]Record{}, peers: map[string]*Peer{},
	}
	r.life, r.end = context.WithCancel(context.Background())
	for _, record := range known {
		r.Learn(record)
	}
	r.workers.Go(func() { Every(r.life, Beat, func() { _ = r.Read() }) })
	return r
}

// Every calls do after each interval, until ctx ends.
func Every(ctx context.Context, interval time.Duration, do func()) {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			do()
		case <-ctx.Done():
			return
		}
	}
}

// Close ends every connection to a node.
func (r *Roster) Close() {
	r.mu.Lock()
	r.end()
	r.mu.Unlock()
	r.workers.Wait()
}

// RedisUp reports whether the last reading worked.
func (r *Roster) RedisUp() bool { return !r.failing.Load() }

// Read reads the records now, and puts back those that Redis has lost.
func (r *Roster) Read() error {
	_, err, _ := r.reads.Do("", func() (any, error) {
		ctx, cancel := context.WithTimeout(r.life, RedisLimit)
		defer cancel()
		began := time.Now()
		err := r.read(ctx)
		r.readAt.Store(&began)
		if was := r.failing.Swap(err != nil); err != nil && !was && r.life.Err() == nil {
			r.log.Warn("cannot read the cluster from Redis: requests go on to the nodes that are known", "error", err)
		} else if err == nil && was {
			r.log.Info("the cluster can be read from Redis again")
		}
		return nil, err
	})
	return err
}

// Freshen is Read for a request that should see a node which has just joined. It
// never waits for a Redis that is known to be down.
func (r *Roster) Freshen() {
	if at := r.readAt.Load(); r.RedisUp() && (at == nil || time.Since(*at) > freshEnough) {
		_ = r.Read()
	}
}

func (r *Roster) read(ctx context.Context) error {
	stored, err := r.redis.HGetAll(ctx, nodesKey).Result()
	if err != nil {
		return err
	}
	found := map[string]Record{}
	for name, sealed := range stored {
		var record Record
		if data, err := r.sealer.Open(name, []byte(sealed)); err == nil && json.Unmarshal(data, &record) == nil {
			found[name] = record
			r.Learn(record)
		}
	}
	if len(stored) > 0 && len(found) == 0 {
		return ErrOtherKey
	}
	// A node that is up writes over this at its next heartbeat, and no member goes back.
	lost := r.redis.Pipeline()
	for _, record := range r.Records() {
		if there, ok := found[record.Name]; !ok || record.Forgotten && there.Seq < record.Seq {
			r.Put(ctx, lost, record)
		}
	}
	_, err = lost.Exec(ctx)
	return err
}

// Put adds the writing of a record to a batch.
func (r *Roster) Put(ctx context.Context, batch redis.Pipeliner, record Record) {
	data, _ := json.Marshal(record) // plain data
	batch.HSet(ctx, nodesKey, record.Name, r.sealer.Seal(record.Name, data))
}

// Learn takes in a record, unless a newer one is known.
func (r *Roster) Learn(record Record) {
	r.mu.Lock()
	defer r.mu.Unlock()
	old, known := r.records[record.Name]
	if known && old.Seq >= record.Seq || r.life.Err() != nil {
		return
	}
	r.records[record.Name] = record
	switch peer := r.peers[record.Name]; {
	case peer == nil && record.Forgotten:
		return
	case peer == nil:
		peer = newPeer(record, r.identity.Client(record.Name), r.log)
		peer.down = old.Forgotten // until it has caught up
		var watching context.Context
		watching, peer.stop = context.WithCancel(r.life)
		r.peers[record.Name] = peer
		r.workers.Go(func() { peer.watch(watching) })
	case record.Forgotten:
		peer.stop()
		delete(r.peers, record.Name)
	default:
		peer.mu.Lock()
		defer peer.mu.Unlock()
		peer.record, peer.heardAt = record, time.Now()
		return
	}
	r.sorted = slices.SortedFunc(maps.Values(r.peers), func(a, b *Peer) int { return cmp.Compare(a.Name, b.Name) })
}

// Records returns every record by name, those of forgotten nodes too.
func (r *Roster) Records() []Record {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return slices.SortedFunc(maps.Values(r.records), func(a, b Record) int { return cmp.Compare(a.Name, b.Name) })
}

// Peers returns the nodes by name, up or down. The caller must not change the slice.
func (r *Roster) Peers() []*Peer {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.sorted
}

// Peer returns a node, or nil if there is none by that name even in Redis.
func (r *Roster) Peer(name string) *Peer {
	for try := 0; ; try++ {
		r.mu.RLock()
		peer, forgotten := r.peers[name], r.records[name].Forgotten
		r.mu.RUnlock()
		if peer != nil || try > 0 || !r.RedisUp() {
			return peer
		}
		if forgotten {
			r.Freshen()
		} else {
			_ = r.Read()
		}
	}
}

// Owner returns the node that owns the workspace's records, or nil.
func (r *Roster) Owner() (owner *Peer) {
	var term int64
	for _, peer := range r.Peers() {
		if record := peer.Record(); record.WorkspaceOwner && record.Workspace.Term > term {
			owner, term = peer, record.Workspace.Term
		}
	}
	return owner
}

// Forget takes a node out, until its next heartbeat. Its entries in the directory are then anyone's.
func (r *Roster) Forget(ctx context.Context, peer *Peer) error {
	ctx, cancel := context.WithTimeout(ctx, RedisLimit)
	defer cancel()
	record := peer.Record()
	record.Seq, record.Forgotten = max(record.Seq+1, time.Now().UnixNano()), true
	batch := r.redis.TxPipeline()
	r.Put(ctx, batch, record)
	batch.HDel(ctx, publishedKey, peer.Name)
	if _, err := batch.Exec(ctx); err != nil {
		return fmt.Errorf("%w: %w", ErrNoRedis, err)
	}
	r.Learn(record)
	return nil
}
