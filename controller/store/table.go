package store

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"go.etcd.io/bbolt"
)

// Table names a set of rows of one type, which are stored as JSON.
type Table[T any] string

// Put returns the change that stores a row. The value is encoded later, off the
// caller's path, so nothing that it points to may change.
func (t Table[T]) Put(key string, value T) Change {
	return Change{row{string(t), key}, func() ([]byte, error) { return json.Marshal(value) }}
}

// Delete returns the change that deletes a row.
func (t Table[T]) Delete(key string) Change { return Change{row: row{string(t), key}} }

// Get reads a row as it was last written, committed or not.
func (t Table[T]) Get(db *DB, key string) (value T, found bool, err error) {
	var encode encoder
	pending := false
	db.mu.Lock()
	for _, b := range db.uncommitted() {
		if newer, ok := b.rows[row{string(t), key}]; ok {
			encode, pending = newer, true
		}
	}
	db.mu.Unlock()
	if pending {
		if encode != nil {
			value, err = t.reread(key, encode)
		}
		return value, encode != nil, err
	}
	err = t.view(db, func(bucket *bbolt.Bucket) (err error) {
		data := bucket.Get([]byte(key))
		if found = data != nil; found {
			value, err = t.decode(key, data)
		}
		return err
	})
	return value, found, err
}

// All reads every row as it was last written, in the order of their keys.
func (t Table[T]) All(db *DB) ([]T, error) {
	pending := map[string]encoder{}
	db.mu.Lock()
	for _, b := range db.uncommitted() {
		for row, encode := range b.rows {
			if row.table == string(t) {
				pending[row.key] = encode
			}
		}
	}
	db.mu.Unlock()

	rows := map[string]T{}
	if err := t.Scan(db, "", func(key string, value T) bool { rows[key] = value; return true }); err != nil {
		return nil, err
	}
	for key, encode := range pending {
		var err error
		if encode == nil {
			delete(rows, key)
		} else if rows[key], err = t.reread(key, encode); err != nil {
			return nil, err
		}
	}
	values := make([]T, 0, len(rows))
	for _, key := range slices.Sorted(maps.Keys(rows)) {
		values = append(values, rows[key])
	}
	return values, nil
}

// Scan visits the committed rows from a key on, until visit returns false.
// visit must not read the database.
func (t Table[T]) Scan(db *DB, from string, visit func(key string, value T) bool) error {
	return t.view(db, func(bucket *bbolt.Bucket) error {
		cursor := bucket.Cursor()
		for key, data := cursor.Seek([]byte(from)); key != nil; key, data = cursor.Next() {
			value, err := t.decode(string(key), data)
			if err != nil || !visit(string(key), value) {
				return err
			}
		}
		return nil
	})
}

// Count is the number of committed rows.
func (t Table[T]) Count(db *DB) (count int, err error) {
	err = t.view(db, func(bucket *bbolt.Bucket) error {
		count = bucket.Stats().KeyN
		return nil
	})
	return count, err
}

// view does nothing for a table that was never written.
func (t Table[T]) view(db *DB, read func(*bbolt.Bucket) error) error {
	return db.bolt.View(func(tx *bbolt.Tx) error {
		if bucket := tx.Bucket([]byte(t)); bucket != nil {
			return read(bucket)
		}
		return nil
	})
}

// reread gives the reader a copy of its own.
func (t Table[T]) reread(key string, encode encoder) (value T, err error) {
	data, err := encode()
	if err != nil {
		return value, err
	}
	return t.decode(key, data)
}

func (t Table[T]) decode(key string, data []byte) (value T, err error) {
	if err := json.Unmarshal(data, &value); err != nil {
		return value, fmt.Errorf("the database's row %q of %s is damaged: %w", key, string(t), err)
	}
	return value, nil
}
