// Package accesstest gives tests a real set of credentials.
package accesstest

import (
	"log/slog"
	"path/filepath"
	"testing"

	"github.com/rouse-vm/rouse/controller/access"
	"github.com/rouse-vm/rouse/controller/store"
)

// Keys returns credentials in a database of their own, which lasts as long as the test.
func Keys(tb testing.TB, adminToken string) *access.Keys {
	tb.Helper()
	db, err := store.Open(filepath.Join(tb.TempDir(), "keys.db"), slog.New(slog.DiscardHandler))
	if err != nil {
		tb.Fatal(err)
	}
	keys, err := access.Open(db, adminToken)
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() {
		keys.Close()
		_ = db.Close()
	})
	return keys
}
