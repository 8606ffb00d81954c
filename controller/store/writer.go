package store

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	"go.etcd.io/bbolt"
)

const (
	// lull is how long a write that nobody waits for stays queued. It is longer than
	// a wake and its first response, so the commit does not compete with them.
	lull = 500 * time.Millisecond
	// maxBacklog is how many uncommitted rows make the database Overloaded.
	maxBacklog = 100_000
)

var errClosed = errors.New("the database is closed")

type row struct{ table, key string }

// encoder gives a row's value. It is nil for a deletion.
type encoder func() ([]byte, error)

// Change puts or deletes one row.
type Change struct {
	row    row
	encode encoder
}

// batch is one commit. Of several changes to a row it keeps the last.
type batch struct {
	rows map[row]encoder
	done chan struct{}
	err  error // set before done is closed
}

func newBatch() *batch { return &batch{rows: map[row]encoder{}, done: make(chan struct{})} }

// Write queues changes for one commit. Get and All see them at once.
func (db *DB) Write(changes ...Change) {
	db.mu.Lock()
	defer db.mu.Unlock()
	if len(db.queued.rows) == 0 {
		signal(db.dirty)
	}
	for _, change := range changes {
		db.queued.rows[change.row] = change.encode
	}
}

// Together puts all that do writes in one commit. do must not Flush.
func (db *DB) Together(do func()) {
	db.together.Lock()
	defer db.together.Unlock()
	do()
}

// Hurry starts to commit what is queued, and does not wait.
func (db *DB) Hurry() { db.hurry() }

// hurry returns the last batch that is not yet committed, or nil.
func (db *DB) hurry() *batch {
	db.mu.Lock()
	defer db.mu.Unlock()
	if len(db.queued.rows) == 0 {
		return db.writing
	}
	signal(db.urgent)
	return db.queued
}

// Flush waits until every earlier write is durable. If the commit fails, its
// changes stay queued and are tried again.
func (db *DB) Flush(ctx context.Context) error {
	last := db.hurry()
	if last == nil {
		return nil
	}
	select {
	case <-last.done:
		return last.err
	case <-db.stopped:
		return errClosed
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Committed returns a channel that is closed after the next commit.
func (db *DB) Committed() <-chan struct{} {
	db.mu.Lock()
	defer db.mu.Unlock()
	return db.committed
}

// Overloaded reports that commits have been failing for so long that callers
// must start no more work. That is what bounds the queue.
func (db *DB) Overloaded() bool {
	db.mu.Lock()
	defer db.mu.Unlock()
	return len(db.queued.rows) >= maxBacklog
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

func (db *DB) writeLoop() {
	defer close(db.stopped)
	for failing := false; ; {
		select {
		case <-db.dirty:
		case <-db.closing:
			return
		}
		select {
		case <-db.urgent:
		case <-time.After(lull):
		case <-db.closing:
			return
		}
		err := db.commit()
		if err != nil && !failing {
			db.log.Error("the database cannot be written: changes are kept in memory and tried again", "error", err)
		}
		failing = err != nil
		db.keepRoom()
	}
}

func (db *DB) commit() error {
	b := db.cut()
	if len(b.rows) > 0 {
		if err := db.bolt.Update(b.apply); err != nil {
			b.err = fmt.Errorf("write the database: %w", err)
		}
	}
	db.mu.Lock()
	defer db.mu.Unlock()
	if b.err != nil {
		maps.Copy(b.rows, db.queued.rows)
		db.queued.rows = b.rows
		signal(db.dirty)
	}
	db.writing = nil
	close(b.done)
	close(db.committed)
	db.committed = make(chan struct{})
	return b.err
}

func (db *DB) cut() *batch {
	db.together.Lock()
	defer db.together.Unlock()
	db.mu.Lock()
	defer db.mu.Unlock()
	// A signal left over from this batch would rush the next.
	select {
	case <-db.urgent:
	default:
	}
	db.writing, db.queued = db.queued, newBatch()
	return db.writing
}

func (b *batch) apply(tx *bbolt.Tx) error {
	for row, encode := range b.rows {
		bucket, err := tx.CreateBucketIfNotExists([]byte(row.table))
		if err != nil {
			return err
		}
		var value []byte
		if encode == nil {
			err = bucket.Delete([]byte(row.key))
		} else if value, err = encode(); err == nil {
			err = bucket.Put([]byte(row.key), value)
		}
		if err != nil {
			return fmt.Errorf("%s %q: %w", row.table, row.key, err)
		}
	}
	return nil
}

// uncommitted lists the batches that the file may lack, oldest first. The caller holds mu.
func (db *DB) uncommitted() []*batch {
	if db.writing == nil {
		return []*batch{db.queued}
	}
	return []*batch{db.writing, db.queued}
}
