package ttl

import (
	"context"
	"fmt"
	"log/slog"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"
	"pgregory.net/rapid"

	"github.com/rouse-vm/rouse/internal/testbed/needs"
)

var quiet = slog.New(slog.DiscardHandler)

// startRedis uses a folder whose path could not be a socket's address.
func startRedis(t *testing.T) (*Private, *redis.Client) {
	t.Helper()
	needs.Setup(t)
	server, err := StartPrivate(t.Context(), filepath.Join(t.TempDir(), strings.Repeat("long name ", 20)), quiet)
	check(t, err)
	t.Cleanup(server.Close)
	client := server.Connect()
	t.Cleanup(func() { _ = client.Close() })
	return server, client
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func await(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// node runs deadlines, and records what it is told.
type node struct {
	*Deadlines
	rebuilds atomic.Int32

	mu        sync.Mutex
	nominated map[string][]time.Time
}

func runNode(t *testing.T, client *redis.Client, installation string) *node {
	t.Helper()
	n := &node{Deadlines: New(client, installation, quiet), nominated: map[string][]time.Time{}}
	ctx, stop := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() {
		n.Run(ctx, func(id string) {
			n.mu.Lock()
			defer n.mu.Unlock()
			n.nominated[id] = append(n.nominated[id], time.Now())
		}, func() { n.rebuilds.Add(1) })
	})
	t.Cleanup(func() { stop(); running.Wait() })
	await(t, "the first rebuild", func() bool { return n.rebuilds.Load() > 0 })
	return n
}

func (n *node) nominations(id string) []time.Time {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.nominated[id]
}

// pass waits until a new deadline has come round, and so all earlier ones have.
func (n *node) pass(t *testing.T, wait time.Duration) {
	t.Helper()
	id := time.Now().String()
	n.Arm(id, time.Now().Add(wait))
	await(t, "a deadline passes", func() bool { return len(n.nominations(id)) > 0 })
}

func TestADeadlineIsNominatedOnceAndNeverEarly(t *testing.T) {
	_, client := startRedis(t)
	n := runNode(t, client, "a")
	at := time.Now().Add(250 * time.Millisecond)
	n.Arm("idle", at)
	n.Arm("far", at.Add(time.Hour))
	n.pass(t, 700*time.Millisecond)
	if got := n.nominations("idle"); len(got) != 1 || got[0].Before(at) {
		t.Errorf("a deadline at %v was nominated at %v", at, got)
	}
	if got := n.nominations("far"); len(got) != 0 || !n.Up() {
		t.Errorf("a far one was nominated at %v; up is %v", got, n.Up())
	}
}

func TestMoreDeadlinesThanOneExchangeReadsAreAllNominated(t *testing.T) {
	_, client := startRedis(t)
	n := runNode(t, client, "a")
	for i := range 2*maxNominations + 1 {
		n.Arm(fmt.Sprint(i), time.Time{})
	}
	n.pass(t, 0)
	for i := range 2*maxNominations + 1 {
		if got := len(n.nominations(fmt.Sprint(i))); got != 1 {
			t.Fatalf("%d was nominated %d times", i, got)
		}
	}
}

func TestInstallationsShareARedisWithoutMeeting(t *testing.T) {
	_, client := startRedis(t)
	a, b := runNode(t, client, "a"), runNode(t, client, "b")
	a.Arm("same", time.Now())
	b.Arm("same", time.Now().Add(time.Hour))
	a.pass(t, 0)
	b.pass(t, 0)
	if len(a.nominations("same")) != 1 || len(b.nominations("same")) != 0 {
		t.Errorf("a: %v, b: %v", a.nominations("same"), b.nominations("same"))
	}
}

func TestOnlyADeadlineThatHasComeBringsAnExchangeForward(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := New(nil, "a", quiet)
		d.takePending(time.Now().Add(longestGap).UnixMilli())
		d.Touch("busy", time.Minute)
		d.Arm("idle", time.Now().Add(2*interval))
		if time.Sleep(interval); d.needsExchange() {
			t.Error("it asks Redis while no deadline can have passed")
		}
		if time.Sleep(2 * interval); !d.needsExchange() {
			t.Error("it waits although a deadline has passed")
		}
	})
}

func TestAnyLossOfDataAsksForOneRebuild(t *testing.T) {
	_, client := startRedis(t)
	ctx, d := t.Context(), New(client, "a", quiet)
	intact := func() bool {
		_, intact, err := d.exchange(ctx)
		check(t, err)
		return intact
	}
	if intact() || !intact() {
		t.Fatal("only the first exchange should ask for a rebuild")
	}
	dump := client.Dump(ctx, d.key).Val()
	for name, lose := range map[string]func(){
		"emptied":       func() { check(t, client.FlushAll(ctx).Err()) },
		"an older dump": func() { check(t, client.RestoreReplace(ctx, d.key, 0, dump).Err()) },
		"a failed exchange": func() {
			over, cancel := context.WithCancel(ctx)
			cancel()
			_, _, _ = d.exchange(over)
		},
	} {
		intact()
		if lose(); intact() || !intact() {
			t.Errorf("%s: there should be exactly one rebuild", name)
		}
	}
}

func TestBatchingGivesWhatOneChangeAtATimeWould(t *testing.T) {
	_, client := startRedis(t)
	ctx := t.Context()
	rapid.Check(t, func(t *rapid.T) {
		client.FlushAll(ctx)
		d, start := New(client, "a", quiet), time.Now()
		want := map[string]int{} // hours from the start
		id, hours := rapid.SampledFrom([]string{"a", "b"}), rapid.IntRange(1, 9)
		t.Repeat(map[string]func(*rapid.T){
			"arm": func(t *rapid.T) {
				id, n := id.Draw(t, "id"), hours.Draw(t, "hours")
				d.Arm(id, start.Add(time.Duration(n)*time.Hour))
				want[id] = n
			},
			"touch": func(t *rapid.T) {
				id, n := id.Draw(t, "id"), hours.Draw(t, "hours")
				d.Touch(id, time.Duration(n)*time.Hour)
				want[id] = max(want[id], n)
			},
			"disarm": func(t *rapid.T) {
				id := id.Draw(t, "id")
				d.Disarm(id)
				delete(want, id)
			},
			"exchange": func(t *rapid.T) {
				if _, _, err := d.exchange(ctx); err != nil {
					t.Fatal(err)
				}
				got := map[string]int{}
				for _, z := range client.ZRangeWithScores(ctx, d.key, 1, -1).Val() {
					got[z.Member.(string)] = int(time.UnixMilli(int64(z.Score)).Sub(start).Hours())
				}
				if fmt.Sprint(got) != fmt.Sprint(want) {
					t.Fatalf("Redis has %v, want %v", got, want)
				}
			},
		})
	})
}
