// Package certs keeps the routers' certificates, keys and ACME accounts in Redis,
// sealed with the cluster key, so that each is got once and served by all.
package certs

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/caddyserver/certmagic"
	"github.com/redis/go-redis/v9"

	"github.com/rouse-vm/rouse/cluster"
	"github.com/rouse-vm/rouse/cluster/trust"
)

const (
	// filesKey is a hash of sealed files by path.
	filesKey = cluster.Prefix + "certificates"
	// mark is in that hash unless Redis has been emptied.
	mark = "#mark"
)

type file struct {
	Data     []byte    `json:"data"`
	Modified time.Time `json:"modified"`
}

// Storage implements certmagic.Storage. It remembers the files that it has seen, to
// serve them while Redis is down and to put them back if Redis is emptied.
type Storage struct {
	redis  *redis.Client
	sealer trust.Sealer

	mu   sync.Mutex
	seen map[string]string
	// mark is that of the Redis which has all that was seen.
	mark  string
	locks map[string]lock
}

// New returns a cluster's storage.
func New(client *redis.Client, key trust.Key) *Storage {
	return &Storage{redis: client, sealer: key.Sealer("certificates"), seen: map[string]string{}, locks: map[string]lock{}}
}

// Keep puts back what Redis loses, until ctx ends.
func (s *Storage) Keep(ctx context.Context) {
	cluster.Every(ctx, cluster.Beat, func() { _ = s.restore(ctx) })
}

// The mark changes when Redis is emptied, so every router finds out, and not only the first.
var markScript = redis.NewScript(`
redis.call('HSETNX', KEYS[1], ARGV[1], ARGV[2])
return redis.call('HGET', KEYS[1], ARGV[1])`)

func (s *Storage) restore(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, cluster.RedisLimit)
	defer cancel()
	present, err := markScript.Run(ctx, s.redis, []string{filesKey}, mark, time.Now().UnixNano()).Text()
	s.mu.Lock()
	seen, intact := maps.Clone(s.seen), s.mark == present
	s.mu.Unlock()
	if err != nil || intact {
		return err
	}
	batch := s.redis.Pipeline()
	for path, sealed := range seen {
		batch.HSetNX(ctx, filesKey, path, sealed)
	}
	if _, err := batch.Exec(ctx); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.mark = present
	return nil
}

// Store implements certmagic.Storage.
func (s *Storage) Store(ctx context.Context, path string, data []byte) error {
	ctx, cancel := context.WithTimeout(ctx, cluster.RedisLimit)
	defer cancel()
	plain, _ := json.Marshal(file{data, time.Now()}) // plain data
	sealed := string(s.sealer.Seal(path, plain))
	if err := s.redis.HSet(ctx, filesKey, path, sealed).Err(); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.seen[path] = sealed
	return nil
}

func (s *Storage) read(ctx context.Context, path string) (f file, err error) {
	ctx, cancel := context.WithTimeout(ctx, cluster.RedisLimit)
	defer cancel()
	values, err := s.redis.HMGet(ctx, filesKey, path, mark).Result()
	s.mu.Lock()
	defer s.mu.Unlock()
	sealed, known := s.seen[path]
	if err != nil && !known {
		return f, err
	} else if err == nil {
		stored, found := values[0].(string)
		present, _ := values[1].(string)
		// What is missing from an emptied Redis was not deleted.
		if emptied := present == "" || present != s.mark; found {
			sealed = stored
		} else if !known || !emptied {
			delete(s.seen, path)
			return f, fmt.Errorf("%s: %w", path, fs.ErrNotExist)
		}
	}
	plain, err := s.sealer.Open(path, []byte(sealed))
	if err != nil {
		return f, fmt.Errorf("%s in Redis: %w", path, err)
	}
	s.seen[path] = sealed
	return f, json.Unmarshal(plain, &f)
}

// Load implements certmagic.Storage.
func (s *Storage) Load(ctx context.Context, path string) ([]byte, error) {
	f, err := s.read(ctx, path)
	return f.Data, err
}

// Stat implements certmagic.Storage.
func (s *Storage) Stat(ctx context.Context, path string) (certmagic.KeyInfo, error) {
	f, err := s.read(ctx, path)
	if errors.Is(err, fs.ErrNotExist) {
		_, err = s.List(ctx, path, false)
		return certmagic.KeyInfo{Key: path}, err
	}
	return certmagic.KeyInfo{Key: path, Modified: f.Modified, Size: int64(len(f.Data)), IsTerminal: true}, err
}

// Exists implements certmagic.Storage.
func (s *Storage) Exists(ctx context.Context, path string) bool {
	_, err := s.Stat(ctx, path)
	return err == nil
}

// within lists the files in a folder, at any depth.
func (s *Storage) within(ctx context.Context, folder string) ([]string, error) {
	ctx, cancel := context.WithTimeout(ctx, cluster.RedisLimit)
	defer cancel()
	paths, err := s.redis.HKeys(ctx, filesKey).Result()
	return slices.DeleteFunc(paths, func(path string) bool { return path == mark || !strings.HasPrefix(path, folder) }), err
}

// List implements certmagic.Storage.
func (s *Storage) List(ctx context.Context, folder string, recursive bool) (listed []string, err error) {
	folder = strings.TrimPrefix(strings.TrimSuffix(folder, "/")+"/", "/")
	paths, err := s.within(ctx, folder)
	for _, path := range paths {
		if name, _, _ := strings.Cut(path[len(folder):], "/"); !recursive {
			path = folder + name
		}
		listed = append(listed, path)
	}
	if err == nil && len(listed) == 0 {
		err = fmt.Errorf("%s: %w", folder, fs.ErrNotExist)
	}
	slices.Sort(listed)
	return slices.Compact(listed), err
}

// Delete implements certmagic.Storage.
func (s *Storage) Delete(ctx context.Context, path string) error {
	paths, err := s.within(ctx, path+"/")
	if err != nil {
		return err
	}
	paths = append(paths, path)
	s.mu.Lock()
	for _, path := range paths {
		delete(s.seen, path)
	}
	s.mu.Unlock()
	ctx, cancel := context.WithTimeout(ctx, cluster.RedisLimit)
	defer cancel()
	return s.redis.HDel(ctx, filesKey, paths...).Err()
}
