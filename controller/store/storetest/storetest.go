// Package storetest opens databases for tests.
package storetest

import (
	"log/slog"
	"path/filepath"
	"testing"

	"github.com/rouse-vm/rouse/controller/store"
)

// New opens an empty database, which is closed when the test ends, and returns it with its path.
func New(tb testing.TB) (*store.DB, string) {
	tb.Helper()
	path := filepath.Join(tb.TempDir(), "test.db")
	return Open(tb, path), path
}

// Open opens a database, which is closed when the test ends.
func Open(tb testing.TB, path string) *store.DB {
	tb.Helper()
	db, err := store.Open(path, slog.New(slog.DiscardHandler))
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() {
		if err := db.Close(); err != nil {
			tb.Error(err)
		}
	})
	return db
}
