package cluster

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/rouse-vm/rouse/controller"
	"github.com/rouse-vm/rouse/controller/history"
)

// A node remembers the idempotency keys that it has served, so a retry only has to reach
// the same node. The nodes are asked, which is right whatever Redis has lost. For a
// retry that overlaps the first try, or whose node is down, the key is also pinned in
// Redis, with a count of the requests that were sent there and not refused.
var (
	pinScript = redis.NewScript(`
redis.call('HSETNX', KEYS[1], 'node', ARGV[1])
redis.call('HINCRBY', KEYS[1], 'sent', 1)
redis.call('EXPIRE', KEYS[1], ARGV[2])
return redis.call('HGET', KEYS[1], 'node')`)
	unpinScript = redis.NewScript(`
if redis.call('HINCRBY', KEYS[1], 'sent', -1) > 0 then return 0 end
return redis.call('DEL', KEYS[1])`)
)

func pinOf(key controller.Handle) string {
	sum := sha256.Sum256([]byte(key))
	return Prefix + "key:" + hex.EncodeToString(sum[:16])
}

// Pin returns the node that a key is pinned to, which is the given one unless it had one.
func (d Directory) Pin(ctx context.Context, key controller.Handle, node string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, RedisLimit)
	defer cancel()
	return pinScript.Run(ctx, d.Redis, []string{pinOf(key)}, node, int(history.KeepKeys.Seconds())).Text()
}

// Unpin follows a refusal, and reports whether the key may now go to another node.
func (d Directory) Unpin(ctx context.Context, key controller.Handle) bool {
	ctx, cancel := context.WithTimeout(ctx, RedisLimit)
	defer cancel()
	free, _ := unpinScript.Run(ctx, d.Redis, []string{pinOf(key)}).Bool()
	return free
}

// Repin puts back the pins of keys that a node has served, each until its expiry.
func (d Directory) Repin(ctx context.Context, node string, keys []string, expiries map[string]time.Time) error {
	ctx, cancel := context.WithTimeout(ctx, RedisLimit)
	defer cancel()
	batch := d.Redis.Pipeline()
	for _, key := range keys {
		// Not Run, which cannot load the script from within a batch.
		pinScript.Eval(ctx, batch, []string{pinOf(controller.HandleKey.Of(key))}, node, max(int(time.Until(expiries[key]).Seconds()), 1))
	}
	_, err := batch.Exec(ctx)
	return err
}
