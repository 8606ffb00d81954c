package history

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strconv"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/controller/store"
)

// The retention of the audit trail. The count is for each of its tables.
const (
	KeepAudit = 90 * 24 * time.Hour
	MaxAudit  = 200_000

	// auditSlack is how many entries may be added before Trim prunes.
	auditSlack = 2000
	// Callers with no valid token get one entry a second, after a burst.
	strangersBurst = 100
)

// The trail has a table for each kind of caller, so that a flood from a lesser one
// cannot push out what a greater one did.
const (
	auditOfAdmin     = store.Table[api.AuditEntry]("audit-admin")
	auditOfSessions  = store.Table[api.AuditEntry]("audit-sessions")
	auditOfStrangers = store.Table[api.AuditEntry]("audit-strangers")
	auditCounter     = "audit"
)

var auditTables = []store.Table[api.AuditEntry]{auditOfAdmin, auditOfSessions, auditOfStrangers}

// Trail is the audit trail. It is safe for concurrent use.
type Trail struct {
	db        *store.DB
	strangers *rate.Limiter
	keep      int

	// mu makes entries reach the database in the order of their numbers.
	mu                 sync.Mutex
	lastSeq, prunedSeq uint64
	skipped            int
}

func openTrail(db *store.DB) (*Trail, error) {
	last, _, err := counters.Get(db, auditCounter)
	return &Trail{db: db, strangers: rate.NewLimiter(1, strangersBurst), keep: MaxAudit, lastSeq: last, prunedSeq: last}, err
}

// Record queues an entry and gives it its number, or replaces it if it has one. The
// database keeps writes in order, so an entry that is recorded before its request is
// served is durable no later than any change that the request makes, at no sync of its own.
// It reports false for an entry that it drops.
func (t *Trail) Record(entry *api.AuditEntry) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	table := auditOfSessions
	switch entry.TokenID {
	case string(api.TokenAdmin):
		table = auditOfAdmin
	case "":
		table = auditOfStrangers
		if !t.strangers.Allow() {
			t.skipped++
			return false
		}
		entry.Skipped, t.skipped = t.skipped, 0
	}
	if entry.Seq == 0 {
		// Nothing else would bound the queue of a database that cannot be written.
		if t.db.Overloaded() {
			return true
		}
		t.lastSeq++
		entry.Seq, entry.Time = t.lastSeq, time.Now().UTC()
	}
	t.db.Write(table.Put(eventKey(entry.Seq), *entry), counters.Put(auditCounter, t.lastSeq))
	return true
}

// Read returns the committed entries after a number that a filter selects. Its Sandbox is an ID.
func (t *Trail) Read(ctx context.Context, filter api.AuditFilter, after uint64, limit int) (api.Page[api.AuditEntry], error) {
	// A database that cannot be written can still be read.
	_ = t.db.Flush(ctx)
	// A commit between two tables' scans must not carry the cursor past an entry.
	last, err := t.lastCommitted()
	var found []api.AuditEntry
	for _, table := range auditTables {
		room := limit
		err = errors.Join(err, table.Scan(t.db, eventKey(after+1), func(_ string, e api.AuditEntry) bool {
			if e.Seq <= last && selects(filter, &e) {
				found, room = append(found, e), room-1
			}
			return room > 0
		}))
	}
	slices.SortFunc(found, func(a, b api.AuditEntry) int { return cmp.Compare(a.Seq, b.Seq) })
	if found = found[:min(len(found), limit)]; len(found) > 0 {
		after = found[len(found)-1].Seq
	}
	return api.Page[api.AuditEntry]{Items: found, Next: strconv.FormatUint(after, 10)}, err
}

func (t *Trail) lastCommitted() (last uint64, err error) {
	err = counters.Scan(t.db, auditCounter, func(key string, value uint64) bool {
		if key == auditCounter {
			last = value
		}
		return false
	})
	return last, err
}

func selects(f api.AuditFilter, e *api.AuditEntry) bool {
	return (f.Sandbox == "" || f.Sandbox == e.SandboxID) && (f.TokenID == "" || f.TokenID == e.TokenID) &&
		(!f.Refused || e.Status >= 400) && !e.Time.Before(f.Since)
}

// Trim prunes if many entries have been added since the last time, and is else free.
func (t *Trail) Trim(ctx context.Context) error {
	t.mu.Lock()
	due := t.lastSeq-t.prunedSeq >= auditSlack
	t.mu.Unlock()
	if !due {
		return nil
	}
	return t.prune(ctx)
}

func (t *Trail) prune(ctx context.Context) (err error) {
	t.mu.Lock()
	t.prunedSeq = t.lastSeq
	t.mu.Unlock()
	for _, table := range auditTables {
		err = errors.Join(err, pruneOldest(ctx, t.db, table, t.keep,
			func(e api.AuditEntry) bool { return time.Since(e.Time) > KeepAudit },
			func(key string, _ api.AuditEntry) { t.db.Write(table.Delete(key)) }))
	}
	return err
}
