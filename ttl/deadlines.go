// Package ttl keeps sandboxes' idle deadlines in Redis. Redis only nominates: the
// node that owns a sandbox decides whether it is idle, so a stale or repeated
// deadline is harmless, and a lost one is rebuilt.
package ttl

import (
	"context"
	"log/slog"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	// interval is the least time between two exchanges, in which changes are written
	// and passed deadlines are read. While no deadline passes they are longestGap apart.
	interval   = 100 * time.Millisecond
	longestGap = time.Second
	// exchangeLimit bounds one exchange with Redis.
	exchangeLimit = 2 * time.Second
	// maxNominations is the most deadlines that one exchange reads.
	maxNominations = 1000
	// abandonedAfter is when a shared Redis forgets an installation that has gone.
	abandonedAfter = 24 * time.Hour

	// The deadlines are one sorted set, scored in Unix milliseconds. It also holds
	// mark, whose negative score changes at every exchange. Any other score than
	// the last one written shows that the set was emptied, evicted, or restored
	// from an older dump.
	mark = "#mark"
)

// change is what has happened to one deadline since the last exchange.
type change struct {
	at int64 // Unix milliseconds; zero removes the deadline
	// onlyLater leaves a later deadline as it is.
	onlyLater bool
}

// Deadlines are one installation's idle deadlines. Arm, Touch and Disarm only
// write to memory, so they cost the same whether Redis is up or not.
type Deadlines struct {
	client *redis.Client
	key    string
	log    *slog.Logger
	up     atomic.Bool

	mu      sync.Mutex
	pending map[string]change // at most one for each sandbox
	// next is when an exchange is needed, in Unix milliseconds. Nothing else writes
	// these deadlines, so none can pass before then.
	next int64

	// Owned by Run.
	lastMark float64
	failing  bool
}

// New returns the deadlines of an installation. Those with different names can
// share a Redis. The client stays the caller's to close.
func New(client *redis.Client, installation string, log *slog.Logger) *Deadlines {
	return &Deadlines{
		client: client, key: "rouse:v1:{" + installation + "}:idle", log: log,
		pending: map[string]change{},
	}
}

// Arm sets a sandbox's deadline, to earlier or later than it was.
func (d *Deadlines) Arm(id string, at time.Time) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.pending[id], d.next = change{at: millis(at)}, min(d.next, millis(at))
}

// Touch moves a sandbox's deadline to at least idle from now.
func (d *Deadlines) Touch(id string, idle time.Duration) {
	at := millis(time.Now().Add(idle))
	d.mu.Lock()
	defer d.mu.Unlock()
	earlier, changed := d.pending[id]
	d.pending[id] = change{at: max(at, earlier.at), onlyLater: !changed || earlier.onlyLater}
	d.next = min(d.next, at)
}

// Disarm removes a sandbox's deadline.
func (d *Deadlines) Disarm(id string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.pending[id] = change{}
}

// millis rounds up, so that no sandbox is nominated early.
func millis(t time.Time) int64 { return max(t.UnixMilli()+1, 1) }

// Up reports whether the last exchange with Redis worked.
func (d *Deadlines) Up() bool { return d.up.Load() }

// Run exchanges deadlines with Redis until ctx ends. It calls nominate once for
// each deadline that has passed, and removes that deadline. It calls rebuild at
// first, and whenever Redis may have lost something; rebuild must Arm every
// sandbox that has a deadline.
func (d *Deadlines) Run(ctx context.Context, nominate func(id string), rebuild func()) {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for {
		due, intact, err := d.exchange(ctx)
		if ctx.Err() != nil {
			return
		}
		d.report(err)
		if err == nil && !intact {
			rebuild()
		}
		for _, id := range due {
			if d.claim(id) {
				nominate(id)
			}
		}
		for needed := false; !needed; needed = err != nil || d.needsExchange() {
			select {
			case <-ticker.C:
			case <-ctx.Done():
				return
			}
		}
	}
}

func (d *Deadlines) needsExchange() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return time.Now().UnixMilli() >= d.next || time.Until(time.UnixMilli(d.next)) > longestGap // the clock has gone back
}

// exchange writes the pending changes and reads the deadlines that have passed,
// in one round trip. The changes of one that fails are not kept: the next to work
// finds the set not intact.
func (d *Deadlines) exchange(ctx context.Context) (due []string, intact bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, exchangeLimit)
	defer cancel()
	now := time.Now()
	horizon := now.Add(longestGap).UnixMilli()
	expected := d.lastMark
	d.lastMark = min(-float64(now.UnixMicro()), expected-1)

	batch := d.client.TxPipeline()
	marks := batch.ZMScore(ctx, d.key, mark)
	exact, later, removed := d.takePending(horizon)
	batch.ZAdd(ctx, d.key, append(exact, redis.Z{Member: mark, Score: d.lastMark})...)
	if len(later) > 0 {
		batch.ZAddGT(ctx, d.key, later...)
	}
	if len(removed) > 0 {
		batch.ZRem(ctx, d.key, removed...)
	}
	batch.Expire(ctx, d.key, abandonedAfter)
	soon := batch.ZRangeArgsWithScores(ctx, redis.ZRangeArgs{
		Key: d.key, ByScore: true, Start: "0", Stop: strconv.FormatInt(horizon, 10), Count: maxNominations,
	})
	if _, err := batch.Exec(ctx); err != nil {
		d.lastMark = 0
		return nil, false, err
	}
	return d.passed(soon.Val(), now), expected != 0 && len(marks.Val()) == 1 && marks.Val()[0] == expected, nil
}

// passed returns the IDs whose deadlines have passed, and has the next exchange made by the first that has not.
func (d *Deadlines) passed(soon []redis.Z, now time.Time) (ids []string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, deadline := range soon {
		if at := int64(deadline.Score); at > now.UnixMilli() {
			d.next = min(d.next, at)
			return ids
		}
		id, _ := deadline.Member.(string)
		ids = append(ids, id)
	}
	if len(ids) == maxNominations {
		d.next = 0
	}
	return ids
}

// takePending sorts the pending changes into the arguments of go-redis.
func (d *Deadlines) takePending(horizon int64) (exact, later []redis.Z, removed []any) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.next = horizon
	for id, c := range d.pending {
		switch deadline := (redis.Z{Member: id, Score: float64(c.at)}); {
		case c.at == 0:
			removed = append(removed, id)
		case c.onlyLater:
			later = append(later, deadline)
		default:
			exact = append(exact, deadline)
		}
	}
	clear(d.pending)
	return exact, later, removed
}

// claim removes a deadline that has passed, unless it has changed since it was read.
func (d *Deadlines) claim(id string) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	_, changed := d.pending[id]
	if !changed {
		d.pending[id] = change{}
	}
	return !changed
}

// report logs an outage once, and its end.
func (d *Deadlines) report(err error) {
	d.up.Store(err == nil)
	switch {
	case err != nil && !d.failing:
		d.log.Warn("Redis is down: requests are served, but nothing parks for idleness", "error", err)
	case err == nil && d.failing:
		d.log.Info("Redis is back")
	}
	d.failing = err != nil
}
