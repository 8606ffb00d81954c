package certs

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/caddyserver/certmagic"
	"github.com/redis/go-redis/v9"

	"github.com/rouse-vm/rouse/cluster/trust"
	"github.com/rouse-vm/rouse/internal/testbed/needs"
	"github.com/rouse-vm/rouse/ttl"
)

var _ certmagic.Storage = (*Storage)(nil)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// twoRouters returns the storage of each, on one real Redis.
func twoRouters(t *testing.T) (one, two *Storage, client *redis.Client) {
	t.Helper()
	needs.Setup(t)
	server, err := ttl.StartPrivate(t.Context(), t.TempDir(), slog.New(slog.DiscardHandler))
	check(t, err)
	t.Cleanup(server.Close)
	client = server.Connect()
	t.Cleanup(func() { _ = client.Close() })
	key, err := trust.ParseKey(strings.Repeat("k", 32))
	check(t, err)
	one, two = New(client, key), New(client, key)
	check(t, errors.Join(one.restore(t.Context()), two.restore(t.Context())))
	return one, two, client
}

func wantFile(t *testing.T, s *Storage, path, want string) {
	t.Helper()
	if got, err := s.Load(t.Context(), path); string(got) != want || (want == "") != errors.Is(err, fs.ErrNotExist) {
		t.Fatalf("%s is %q, %v; want %q", path, got, err, want)
	}
}

func TestRoutersSeeEachOthersFiles(t *testing.T) {
	one, two, client := twoRouters(t)
	ctx := t.Context()
	for _, path := range []string{"a/b/c", "a/b/d", "a/e", "ab"} {
		check(t, one.Store(ctx, path, []byte("in "+path)))
	}
	wantFile(t, two, "a/b/c", "in a/b/c")
	top, topErr := two.List(ctx, "a", false)
	all, allErr := two.List(ctx, "a", true)
	info, statErr := two.Stat(ctx, "ab")
	check(t, errors.Join(topErr, allErr, statErr))
	if !slices.Equal(top, []string{"a/b", "a/e"}) || len(all) != 3 || !info.IsTerminal || info.Size != 5 || !two.Exists(ctx, "a/b") || two.Exists(ctx, "a/x") {
		t.Errorf("got %v, %v and %+v", top, all, info)
	}
	check(t, one.Delete(ctx, "a"))
	wantFile(t, two, "a/b/c", "")

	check(t, client.HSet(ctx, filesKey, "moved", client.HGet(ctx, filesKey, "ab").Val()).Err())
	if _, err := two.Load(ctx, "moved"); !errors.Is(err, trust.ErrForeign) {
		t.Errorf("a file that was moved in Redis gave %v", err)
	}
}

func TestFilesOutliveAnEmptiedRedis(t *testing.T) {
	one, two, client := twoRouters(t)
	ctx := t.Context()
	check(t, errors.Join(one.Store(ctx, "first", []byte("1")), two.Store(ctx, "second", []byte("2")), client.FlushAll(ctx).Err()))
	wantFile(t, one, "first", "1")
	check(t, one.restore(ctx))
	wantFile(t, two, "second", "2")
	check(t, two.restore(ctx))
	wantFile(t, one, "second", "2")
	wantFile(t, two, "first", "1")

	check(t, client.Close())
	wantFile(t, two, "first", "1")
	if _, err := two.Load(ctx, "unseen"); err == nil || errors.Is(err, fs.ErrNotExist) {
		t.Errorf("without Redis, a file that may exist gave %v", err)
	}
}

func TestOneRouterHoldsALockAtATime(t *testing.T) {
	one, two, _ := twoRouters(t)
	check(t, one.Lock(t.Context(), "name"))
	brief, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if two.Lock(brief, "name") == nil || two.Unlock(t.Context(), "name") == nil {
		t.Fatal("both have the lock")
	}
	check(t, errors.Join(one.Unlock(t.Context(), "name"), two.Lock(t.Context(), "name"), two.Unlock(t.Context(), "name")))
}
