// Package journal keeps the output and the states of sandboxes' processes in
// files on the host, so that reading them never wakes a sandbox.
//
// The host owns the list of processes and asks the guest about each. All that a
// guest can do by lying is to misreport those, within fixed sizes and rates.
//
//	KEY/state.json   the processes, and how much output each has
//	KEY/ID.log       a ring of the last maxLog bytes of one's output
//
// Output is written before the state that counts it, and asked for by offset, so
// a pull that a crash interrupted is made again with the same result.
package journal

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/rouse-vm/rouse/internal/durable"
)

// Store holds a journal for each key, which is a sandbox's or a snapshot's ID. A
// key that it has never seen has an empty one.
type Store struct {
	dir       string
	closing   context.Context
	cancel    context.CancelFunc
	followers sync.WaitGroup

	mu    sync.Mutex
	books map[string]*book // only those in use
}

// Open opens the store in a folder, which it makes if need be.
func Open(dir string) (*Store, error) {
	if err := errors.Join(os.MkdirAll(dir, 0o700), durable.Tidy(dir)); err != nil {
		return nil, err
	}
	s := &Store{dir: dir, books: map[string]*book{}}
	s.closing, s.cancel = context.WithCancel(context.Background())
	return s, nil
}

// Close stops following guests.
func (s *Store) Close() {
	s.mu.Lock()
	s.cancel()
	s.mu.Unlock()
	s.followers.Wait()
}

// hold returns a key's book, which stays in memory until it is released.
func (s *Store) hold(key string) (b *book, release func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if b = s.books[key]; b == nil {
		b = newBook(filepath.Join(s.dir, key))
		if key == "" || strings.Trim(key, "abcdefghijklmnopqrstuvwxyz0123456789") != "" {
			b.err = fmt.Errorf("%q is not a journal's key", key)
		}
		s.books[key] = b
	}
	b.users++
	return b, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if b.users--; b.users == 0 && s.books[key] == b {
			delete(s.books, key)
		}
	}
}

// with calls do on a key's book, loaded and locked.
func (s *Store) with(key string, do func(*book) error) error {
	b, release := s.hold(key)
	defer release()
	return b.locked(func() error { return do(b) })
}

// Ended records that a sandbox's processes are gone.
func (s *Store) Ended(key string) error {
	return s.with(key, func(b *book) error {
		b.era++
		changed := false
		for i := range b.state.Records {
			changed = b.state.Records[i].abandon() || changed
		}
		if !changed {
			return nil
		}
		return b.save(true)
	})
}

// Copy gives a new key the journal of another. For a copy that keeps its memory,
// call it before the source is thawed, so that both describe one instant.
func (s *Store) Copy(from, to string) error {
	if err := s.Remove(to); err != nil {
		return err
	}
	return s.with(from, func(b *book) error {
		if len(b.state.Records) == 0 {
			return nil
		}
		target := filepath.Join(s.dir, to)
		if err := b.copyTo(target); err != nil {
			return errors.Join(err, os.RemoveAll(target))
		}
		return nil
	})
}

// Remove deletes a journal, and ends those who follow it. It may be repeated.
func (s *Store) Remove(key string) error {
	b, release := s.hold(key)
	defer release()
	err := b.remove()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.books[key] == b {
		delete(s.books, key)
	}
	return err
}

// Keys lists the keys that have files.
func (s *Store) Keys() ([]string, error) {
	entries, err := os.ReadDir(s.dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var keys []string
	for _, entry := range entries {
		if entry.IsDir() {
			keys = append(keys, entry.Name())
		}
	}
	return keys, nil
}
