package cluster

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"regexp"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/controller"
)

const (
	// directoryKey is a hash of Entries by handle.
	directoryKey = Prefix + "directory"
	// publishedKey is a hash, by node, of the history of Redis in which that node last
	// wrote all its entries. A restart or a failover starts another history, and may
	// have lost the end of the last.
	publishedKey = Prefix + "published"
	// publishingKey is a hash, by node, of marks that vanish if Redis is emptied meanwhile.
	publishingKey = Prefix + "publishing"

	removedMark = "-"
	claimedMark = "?"
)

// ErrNoRedis is for a caller whose request cannot do without Redis.
var ErrNoRedis = api.Errorf(api.CodeUnavailable, "this needs Redis, which cannot be reached")

var historyPattern = regexp.MustCompile(`master_replid:(\w+)`)

// Entry is a node's name, a space, and either removedMark or a word that is new at
// every write. So whoever read an entry before a claim cannot swap it afterwards. The
// word of a claim, which may yet be refused, ends in claimedMark.
type Entry string

// NewEntry is empty for a handle that is not held.
func NewEntry(node string, holding controller.Holding) Entry {
	switch holding {
	case controller.Held:
		return Entry(node + " " + rand.Text()[:10])
	case controller.Claimed:
		return NewEntry(node, controller.Held) + claimedMark
	case controller.HeldBefore:
		return Entry(node + " " + removedMark)
	default:
		return ""
	}
}

// Node is empty for a handle that has no entry.
func (e Entry) Node() string {
	node, _, _ := strings.Cut(string(e), " ")
	return node
}

// Live reports whether the entry is of a claim, or of a sandbox that has not been removed.
func (e Entry) Live() bool { return e != "" && !strings.HasSuffix(string(e), " "+removedMark) }

// Directory says which node has each sandbox's ID, name and custom domains. It is only
// a guide: an entry leads to a node that is asked, or that answers for itself.
type Directory struct {
	Redis  *redis.Client
	Roster *Roster
}

// Reading is an entry, and what may be missing from the directory beside it.
type Reading struct {
	Entry
	// Behind are the nodes whose latest entries may be missing, and Absent those of
	// them that have none at all.
	Behind, Absent []*Peer
}

// Read returns a handle's entry, and says how far its lack can be believed.
func (d Directory) Read(ctx context.Context, handle controller.Handle) (reading Reading, err error) {
	ctx, cancel := context.WithTimeout(ctx, RedisLimit)
	defer cancel()
	batch := d.Redis.TxPipeline()
	entry, info, published := batch.HGet(ctx, directoryKey, string(handle)), batch.Info(ctx, "replication"), batch.HGetAll(ctx, publishedKey)
	if _, err := batch.Exec(ctx); err != nil && !errors.Is(err, redis.Nil) {
		return reading, err
	}
	history, err := historyIn(info)
	reading.Entry = Entry(entry.Val())
	for _, peer := range d.Roster.Peers() {
		last, ever := published.Val()[peer.Name]
		if last != history || peer.silent() {
			reading.Behind = append(reading.Behind, peer)
		}
		if !ever {
			reading.Absent = append(reading.Absent, peer)
		}
	}
	return reading, err
}

func historyIn(info *redis.StringCmd) (string, error) {
	if match := historyPattern.FindStringSubmatch(info.Val()); match != nil {
		return match[1], nil
	}
	return "", cmp.Or(info.Err(), errors.New("INFO replication has no master_replid"))
}

// Unknown returns a node that did not answer and of which the directory knows nothing, or nil.
func (r Reading) Unknown(unheard []*Peer) *Peer {
	if i := slices.IndexFunc(unheard, func(p *Peer) bool { return slices.Contains(r.Absent, p) }); i >= 0 {
		return unheard[i]
	}
	return nil
}

// Locate returns the node that has a handle or last had it, or nil if none does.
// Where Redis cannot say, it asks the nodes.
func (d Directory) Locate(ctx context.Context, handle controller.Handle) (*Peer, error) {
	all := d.Roster.Peers()
	reading := Reading{Behind: all, Absent: all}
	if kind, _ := handle.Split(); d.Roster.RedisUp() && (kind == controller.HandleSandbox || kind == controller.HandleDomain) {
		if read, err := d.Read(ctx, handle); err == nil {
			reading = read
		}
	}
	var listed *Peer
	if reading.Entry != "" {
		if listed = d.Roster.Peer(reading.Node()); listed != nil && reading.Live() && !strings.HasSuffix(string(reading.Entry), claimedMark) {
			return listed, nil
		}
	}
	holder, holding, unheard := Search(ctx, reading.Behind, handle)
	if away := reading.Unknown(unheard); away != nil && holding != controller.Held {
		return nil, api.Errorf(api.CodeUnavailable, "it may be on node %s, which is down", away.Name)
	}
	if listed != nil && holding != controller.Held {
		return listed, nil
	}
	return holder, nil
}

var swapScript = redis.NewScript(`
if (redis.call('HGET', KEYS[1], ARGV[1]) or '') ~= ARGV[2] then return 0 end
redis.call('HSET', KEYS[1], ARGV[1], ARGV[3])
return 1`)

// Swap replaces an entry, unless it has changed.
func (d Directory) Swap(ctx context.Context, handle controller.Handle, old, next Entry) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, RedisLimit)
	defer cancel()
	return swapScript.Run(ctx, d.Redis, []string{directoryKey}, string(handle), string(old), string(next)).Bool()
}

// The arguments are a node, and pairs of a handle and an entry. An empty entry deletes.
var writeScript = redis.NewScript(`
local own, clashes = ARGV[1] .. ' ', {}
local function live(entry) return entry ~= '' and entry:sub(-2) ~= ' -' end
for i = 2, #ARGV, 2 do
	local handle, next = ARGV[i], ARGV[i + 1]
	local old = redis.call('HGET', KEYS[1], handle) or ''
	local ours = old:sub(1, #own) == own
	if next == '' then
		if ours then redis.call('HDEL', KEYS[1], handle) end
	elseif live(next) and live(old) and not ours then
		clashes[#clashes + 1] = handle
	elseif live(next) or ours or old == '' then
		redis.call('HSET', KEYS[1], handle, next)
	end
end
return clashes`)

// Write sets a node's entries, and never another's live one: it returns the handles for which that was asked.
func (d Directory) Write(ctx context.Context, node string, handles []controller.Handle, holdings map[controller.Handle]controller.Holding) ([]string, error) {
	ctx, cancel := context.WithTimeout(ctx, RedisLimit)
	defer cancel()
	args := []any{node}
	for _, handle := range handles {
		args = append(args, string(handle), string(NewEntry(node, holdings[handle])))
	}
	return writeScript.Run(ctx, d.Redis, []string{directoryKey}, args...).StringSlice()
}

// Heartbeat writes a node's record. It returns the present history of Redis, and
// whether the node has written all its entries in it.
func (d Directory) Heartbeat(ctx context.Context, record Record) (history string, published bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, RedisLimit)
	defer cancel()
	batch := d.Redis.Pipeline()
	d.Roster.Put(ctx, batch, record)
	info, last := batch.Info(ctx, "replication"), batch.HGet(ctx, publishedKey, record.Name)
	if _, err := batch.Exec(ctx); err != nil && !errors.Is(err, redis.Nil) {
		return "", false, err
	}
	history, err = historyIn(info)
	return history, last.Val() == history, err
}

var finishScript = redis.NewScript(`
if redis.call('HDEL', KEYS[1], ARGV[1]) == 1 then redis.call('HSET', KEYS[2], ARGV[1], ARGV[2]) end
return 1`)

// Republish calls writeAll, and notes that the node's entries are whole if Redis kept them all meanwhile.
func (d Directory) Republish(ctx context.Context, node, history string, writeAll func() error) error {
	begin, cancel := context.WithTimeout(ctx, RedisLimit)
	defer cancel()
	if err := d.Redis.HSet(begin, publishingKey, node, history).Err(); err != nil {
		return err
	}
	if err := writeAll(); err != nil {
		return err
	}
	finish, cancel := context.WithTimeout(ctx, RedisLimit)
	defer cancel()
	return finishScript.Run(finish, d.Redis, []string{publishingKey, publishedKey}, node, history).Err()
}
