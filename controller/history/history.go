// Package history stores what has happened: events, operations, the audit trail, and
// the idempotency keys that name operations. It forgets them after a stated time.
package history

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/controller/store"
)

// The retention. Past a count, the oldest go first.
const (
	KeepEvents     = 30 * 24 * time.Hour
	MaxEvents      = 200_000
	KeepOperations = 7 * 24 * time.Hour
	MaxOperations  = 100_000
	KeepKeys       = 24 * time.Hour

	// pruneStep is the most rows that one commit deletes.
	pruneStep = 5000
)

// Log is a node's history. It is safe for concurrent use.
type Log struct {
	Trail *Trail
	db    *store.DB

	// mu makes events reach the database in the order of their numbers.
	mu      sync.Mutex
	lastSeq uint64
}

// Open reads the history in a database.
func Open(db *store.DB) (*Log, error) {
	last, _, err := counters.Get(db, eventCounter)
	trail, trailErr := openTrail(db)
	return &Log{Trail: trail, db: db, lastSeq: last}, errors.Join(err, trailErr)
}

// Prune deletes what is past its retention.
func (l *Log) Prune(ctx context.Context) error {
	now := time.Now()
	return errors.Join(
		pruneOldest(ctx, l.db, events, MaxEvents,
			func(e api.Event) bool { return now.Sub(e.Time) > KeepEvents },
			func(key string, e api.Event) { l.db.Write(events.Delete(key), bySandbox.Delete(e.SandboxID+key)) }),
		pruneOldest(ctx, l.db, ended, MaxOperations,
			func(op api.Operation) bool { return now.Sub(op.EndedAt) > KeepOperations },
			func(key string, _ api.Operation) { l.db.Write(ended.Delete(key)) }),
		l.pruneKeys(ctx, now),
		l.Trail.prune(ctx),
	)
}

// pruneOldest works on a table whose keys sort by age.
func pruneOldest[T any](ctx context.Context, db *store.DB, table store.Table[T], keep int, expired func(T) bool, drop func(string, T)) error {
	count, err := table.Count(db)
	for dropped := pruneStep; err == nil && dropped == pruneStep; {
		dropped = 0
		err = table.Scan(db, "", func(key string, value T) bool {
			if count <= keep && !expired(value) {
				return false
			}
			drop(key, value)
			count, dropped = count-1, dropped+1
			return dropped < pruneStep
		})
		if dropped > 0 {
			err = errors.Join(err, db.Flush(ctx))
		}
	}
	return err
}
