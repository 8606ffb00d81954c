package history

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"time"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/controller/store"
)

const (
	keys         = store.Table[usedKey]("idempotency-keys")
	keyField     = "Idempotency-Key"
	maxKeyLength = 255
)

type usedKey struct {
	Fingerprint string    `json:"fingerprint"`
	OperationID string    `json:"operation_id"`
	UsedAt      time.Time `json:"used_at"`
}

// Call is a request for an operation, as far as repeating it goes.
type Call struct {
	Kind api.OperationKind
	// Both are empty for one that came without an idempotency key.
	key, fingerprint string
}

// NewCall describes a request by its key, what it asks for, and of what.
func NewCall[Request any](key string, kind api.OperationKind, target string, request Request) Call {
	if key == "" {
		return Call{Kind: kind}
	}
	// Requests are plain data, which always encodes.
	body, _ := json.Marshal(request)
	sum := sha256.Sum256(append([]byte(string(kind)+"\x00"+target+"\x00"), body...))
	return Call{kind, key, hex.EncodeToString(sum[:])}
}

// Earlier returns the operation that the same call started before, if there is one.
func (l *Log) Earlier(call Call) (op api.Operation, found bool, err error) {
	if call.key == "" {
		return op, false, nil
	}
	if len(call.key) > maxKeyLength {
		return op, false, api.Invalid(keyField, "is %d bytes long; it may have 1 to %d", len(call.key), maxKeyLength)
	}
	used, found, err := keys.Get(l.db, call.key)
	if !found || err != nil {
		return op, false, err
	}
	if used.Fingerprint != call.fingerprint {
		return op, false, api.Invalid(keyField, "%q was used for another request, which started operation %s: use a new key for each request", call.key, used.OperationID)
	}
	op, err = l.Operation(used.OperationID)
	return op, true, err
}

// KnowsKey reports whether a call with this key has started an operation.
func (l *Log) KnowsKey(key string) bool {
	_, found, _ := keys.Get(l.db, key)
	return found
}

// Keys returns when each key that is on disk expires.
func (l *Log) Keys() (map[string]time.Time, error) {
	expiries := map[string]time.Time{}
	return expiries, keys.Scan(l.db, "", func(key string, used usedKey) bool {
		expiries[key] = used.UsedAt.Add(KeepKeys)
		return true
	})
}

// Remember queues the operation that a call has started.
func (l *Log) Remember(call Call, operationID string) {
	if call.key != "" {
		l.db.Write(keys.Put(call.key, usedKey{call.fingerprint, operationID, time.Now().UTC()}))
	}
}

func (l *Log) pruneKeys(ctx context.Context, now time.Time) error {
	for from := ""; ; {
		dropped := 0
		err := keys.Scan(l.db, from, func(key string, used usedKey) bool {
			if from = key; now.Sub(used.UsedAt) > KeepKeys {
				l.db.Write(keys.Delete(key))
				dropped++
			}
			return dropped < pruneStep
		})
		if err == nil && dropped > 0 {
			err = l.db.Flush(ctx)
		}
		if err != nil || dropped < pruneStep {
			return err
		}
	}
}
