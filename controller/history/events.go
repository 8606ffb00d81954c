package history

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/controller/store"
)

const (
	events = store.Table[api.Event]("events")
	// bySandbox has the key of an event, under its sandbox's ID and that key.
	bySandbox = store.Table[string]("events-by-sandbox")
	// counters outlive pruning, so that no cursor is ever used twice.
	counters     = store.Table[uint64]("counters")
	eventCounter = "events"
)

func eventKey(seq uint64) string { return fmt.Sprintf("%016x", seq) }

// Record queues an event, in one commit with the changes that it tells of.
func (l *Log) Record(event api.Event, with ...store.Change) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.lastSeq++
	event.Seq, event.Time = l.lastSeq, time.Now().UTC()
	key := eventKey(event.Seq)
	l.db.Write(append(with, events.Put(key, event), bySandbox.Put(event.SandboxID+key, key), counters.Put(eventCounter, event.Seq))...)
}

// Events returns the events after a number, of one sandbox or of all, and waits
// that long for there to be one. It shows only what is committed.
func (l *Log) Events(ctx context.Context, sandboxID string, after uint64, limit int, wait time.Duration) (api.Page[api.Event], error) {
	// A database that cannot be written can still be read.
	_ = l.db.Flush(ctx)
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	for {
		committed := l.db.Committed()
		found, err := l.read(sandboxID, after, limit)
		if len(found) > 0 {
			after = found[len(found)-1].Seq
		}
		if err != nil || len(found) > 0 || ctx.Err() != nil {
			return api.Page[api.Event]{Items: found, Next: strconv.FormatUint(after, 10)}, err
		}
		select {
		case <-committed:
		case <-ctx.Done():
		}
	}
}

func (l *Log) read(sandboxID string, after uint64, limit int) ([]api.Event, error) {
	found := []api.Event{}
	if sandboxID == "" {
		err := events.Scan(l.db, eventKey(after+1), func(_ string, event api.Event) bool {
			found = append(found, event)
			return len(found) < limit
		})
		return found, err
	}
	var keys []string
	err := bySandbox.Scan(l.db, sandboxID+eventKey(after+1), func(indexKey, key string) bool {
		if !strings.HasPrefix(indexKey, sandboxID) {
			return false
		}
		keys = append(keys, key)
		return len(keys) < limit
	})
	for _, key := range keys {
		event, ok, err := events.Get(l.db, key)
		if err != nil {
			return nil, err
		}
		if ok {
			found = append(found, event)
		}
	}
	return found, err
}
