package history

import (
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/controller/store"
)

// Running operations are kept apart, so that start-up finds them without a search.
const (
	running = store.Table[api.Operation]("running-operations")
	ended   = store.Table[api.Operation]("operations")
)

// NewOperationID returns an ID. They sort by age, which pruning relies on.
func NewOperationID() string {
	return fmt.Sprintf("op%011x%010x", time.Now().UnixMilli(), rand.Uint64()>>24)
}

// Changes returns the changes that store an operation as it stands.
func Changes(op api.Operation) []store.Change {
	if op.Status == api.OperationRunning {
		return []store.Change{running.Put(op.ID, op)}
	}
	return []store.Change{running.Delete(op.ID), ended.Put(op.ID, op)}
}

// Operation reads an operation.
func (l *Log) Operation(id string) (api.Operation, error) {
	// In this order, an operation that ends between the two reads is still found.
	for _, table := range []store.Table[api.Operation]{running, ended} {
		if op, found, err := table.Get(l.db, id); found || err != nil {
			return op, err
		}
	}
	return api.Operation{}, api.Errorf(api.CodeNotFound, "there is no operation %.64q: one that has ended is kept for %s", id, api.Duration(KeepOperations))
}

// Unfinished lists the operations that are stored as running.
func (l *Log) Unfinished() ([]api.Operation, error) { return running.All(l.db) }
