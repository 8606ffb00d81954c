//go:build full

package e2e

import (
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/internal/testbed"
)

// ledgerTransfer moves money between two of 100 accounts and records it, until
// the key "stop" is set. ledgerAudit replays the record against the balances.
const (
	ledgerTransfer = `
if redis.call('EXISTS', 'stop') == 1 then return end
local from, to = math.random(100), math.random(100)
redis.call('HINCRBY', 'balances', from, -1)
redis.call('HINCRBY', 'balances', to, 1)
redis.call('RPUSH', 'ledger', from .. ' ' .. to)`

	ledgerAudit = `
local due = {}
for _, line in ipairs(redis.call('LRANGE', 'ledger', 0, -1)) do
	local from, to = string.match(line, '(%d+) (%d+)')
	due[from] = (due[from] or 0) - 1
	due[to] = (due[to] or 0) + 1
end
for account, balance in pairs(due) do
	if tonumber(redis.call('HGET', 'balances', account)) ~= balance then return 'account ' .. account .. ' is wrong' end
end
return 'balanced'`
)

// guestRedis is a Redis server in a sandbox.
type guestRedis struct {
	s   *testbed.T
	ref string
}

func (r guestRedis) call(args ...string) string {
	return strings.TrimSpace(r.s.Run(append([]string{"exec", r.ref, "--", "redis-cli", "-e"}, args...)...))
}

func (r guestRedis) awaitLoaded(t *testing.T) {
	t.Helper()
	r.s.Eventually("Redis has loaded its data", func() bool {
		return r.s.CLI(t.Context(), "exec", r.ref, "--", "redis-cli", "PING").Stdout == "PONG\n"
	})
}

func (r guestRedis) transfers() int {
	n, err := strconv.Atoi(r.call("LLEN", "ledger"))
	r.s.Check(err)
	return n
}

// runID is random for each start of the server.
func (r guestRedis) runID() string {
	return regexp.MustCompile(`run_id:\w+`).FindString(r.call("INFO", "server"))
}

func TestDebiansRedisIsForkedAndSnapshottedUnderWrites(t *testing.T) {
	s := testbed.New(t)
	pullDebian(t, s)
	request := debianSandbox("setpriv", "--reuid=redis", "--regid=redis", "--clear-groups",
		"redis-server", "--dir", "/var/lib/redis", "--appendonly", "yes", "--save", "", "--enable-debug-command", "local")
	request.Name, request.WaitPort = "parent", 6379
	parent := guestRedis{s, s.Create(request).Name}
	parent.awaitLoaded(t)
	parent.call("EVAL", `for i = 1, 5000 do redis.call('SET', 'key:' .. i, redis.sha1hex(i)) end`, "0")
	_, err := s.Client.StartProcess(t.Context(), parent.ref, api.ProcessRequest{SessionRequest: api.SessionRequest{Program: api.Program{
		Command: []string{"sh", "-c", `exec redis-cli -r 1000000 -i 0.02 EVAL "$0" 0 > /dev/null`, ledgerTransfer},
	}}})
	s.Check(err)
	s.Eventually("Redis takes writes", func() bool { return parent.transfers() >= 100 })
	acknowledged, runID := parent.transfers(), parent.runID()

	s.Run("fork", parent.ref, "--name", "one", "--name", "two", "--name", "three")
	for name, memory := range map[string]bool{"from-memory": true, "from-disk": false} {
		snapshot := s.Done(s.Client.Snapshot(t.Context(), parent.ref, api.SnapshotRequest{Name: name, WithMemory: memory}, ""))
		s.Done(s.Client.Restore(t.Context(), snapshot.SnapshotID, api.RestoreRequest{Name: name, WithMemory: memory}, ""))
	}

	names := []string{"parent", "one", "two", "three", "from-memory", "from-disk"}
	for _, name := range names {
		r, resumed := guestRedis{s, name}, name != "from-disk"
		r.awaitLoaded(t)
		if got := r.runID(); got == "" || (got == runID) != resumed {
			t.Errorf("%s has %s, and the parent had %s", name, got, runID)
		}
		found := r.transfers()
		if found < acknowledged {
			t.Errorf("%s has %d transfers, of %d that were acknowledged", name, found, acknowledged)
		}
		if resumed {
			s.Eventually("the writer goes on in "+name, func() bool { return r.transfers() > found })
		}
		r.call("MSET", "stop", "1", "only:"+name, "1")
	}

	owners := map[string]string{}
	for _, name := range names {
		t.Run(name, func(t *testing.T) {
			r := guestRedis{s.For(t), name}
			r.call("SAVE")
			digest := r.call("DEBUG", "DIGEST")
			if other, shared := owners[digest]; shared {
				t.Errorf("it has the same data as %s", other)
			}
			owners[digest] = name

			// From here on all is read from the copy's own disk, and not from memory.
			r.s.ParkCold(name)
			r.awaitLoaded(t)
			r.s.Run("exec", name, "--", "sh", "-ec", "cd /var/lib/redis; redis-check-rdb dump.rdb; redis-check-aof appendonlydir/appendonly.aof.manifest")
			for _, check := range [][2]string{
				{r.call("DEBUG", "DIGEST"), digest}, {r.call("EVAL", ledgerAudit, "0"), "balanced"},
				{r.call("KEYS", "only:*"), "only:" + name}, {r.call("DBSIZE"), "5004"},
			} {
				if check[0] != check[1] {
					t.Errorf("got %q, want %q", check[0], check[1])
				}
			}
			// The others must not need it, not even the parent.
			r.s.Run("rm", name)
		})
	}
}
