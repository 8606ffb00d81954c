// Package workspace stores what sandboxes are made from: image names, templates,
// the policy and secrets. It checks what it stores, but knows nothing of
// sandboxes. Its writes are queued: the caller orders and flushes them.
package workspace

import (
	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/controller/store"
)

// maxNames is the most images, templates or secrets.
const maxNames = 1000

// shelf is a table of things that users name.
type shelf[T any] struct {
	db    *store.DB
	table store.Table[T]
	// noun is also the CLI's verb for them.
	noun string
}

func (s shelf[T]) get(name string) (T, error) {
	value, found, err := s.table.Get(s.db, name)
	if err == nil && !found {
		err = api.Errorf(api.CodeNotFound, "there is no %s %.128q: `rouse %s list` shows them", s.noun, name, s.noun)
	}
	return value, err
}

func (s shelf[T]) all() ([]T, error) { return s.table.All(s.db) }

func (s shelf[T]) checkRoom(name string) error {
	if _, found, err := s.table.Get(s.db, name); found || err != nil {
		return err
	}
	count, err := s.table.Count(s.db)
	if count >= maxNames {
		return api.Errorf(api.CodeTooLarge, "the workspace has %d %ss, which is the most: remove one", count, s.noun)
	}
	return err
}

func (s shelf[T]) put(name string, value T, with ...store.Change) error {
	err := s.checkRoom(name)
	if err == nil {
		s.db.Write(append(with, s.table.Put(name, value))...)
	}
	return err
}

func (s shelf[T]) remove(name string, with ...store.Change) error {
	_, err := s.get(name)
	if err == nil {
		s.db.Write(append(with, s.table.Delete(name))...)
	}
	return err
}
