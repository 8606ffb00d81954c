package certs

import (
	"context"
	"crypto/rand"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/rouse-vm/rouse/cluster"
)

const (
	lockPrefix = cluster.Prefix + "lock:"
	// lease is how long the lock of a router that is lost holds up the others.
	lease     = 15 * time.Second
	lockPause = 100 * time.Millisecond
)

// lock is one that this router holds. It only saves work: two routers that both get a
// certificate have each got a good one.
type lock struct {
	token   string
	release context.CancelFunc
}

// A time of zero deletes the key.
var extendScript = redis.NewScript(`
if redis.call('GET', KEYS[1]) == ARGV[1] then redis.call('PEXPIRE', KEYS[1], ARGV[2]) end
return 1`)

// Lock implements certmagic.Locker.
func (s *Storage) Lock(ctx context.Context, name string) error {
	token := rand.Text()
	for {
		limited, cancel := context.WithTimeout(ctx, cluster.RedisLimit)
		taken, err := s.redis.SetNX(limited, lockPrefix+name, token, lease).Result()
		if cancel(); err != nil {
			return err
		} else if taken {
			break
		}
		select {
		case <-time.After(lockPause):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	held, release := context.WithCancel(context.WithoutCancel(ctx))
	s.mu.Lock()
	defer s.mu.Unlock()
	if lapsed, ok := s.locks[name]; ok {
		lapsed.release()
	}
	s.locks[name] = lock{token, release}
	go cluster.Every(held, lease/5, func() { _ = s.extend(held, name, token, lease) })
	return nil
}

// Unlock implements certmagic.Locker.
func (s *Storage) Unlock(ctx context.Context, name string) error {
	s.mu.Lock()
	held, ok := s.locks[name]
	delete(s.locks, name)
	s.mu.Unlock()
	if !ok {
		return fmt.Errorf("the lock %s is not held", name)
	}
	held.release()
	return s.extend(context.WithoutCancel(ctx), name, held.token, 0)
}

func (s *Storage) extend(ctx context.Context, name, token string, by time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, cluster.RedisLimit)
	defer cancel()
	return extendScript.Run(ctx, s.redis, []string{lockPrefix + name}, token, by.Milliseconds()).Err()
}
