// Package needs keeps a test from running without what set-up provides.
package needs

import (
	"errors"
	"os"
	"testing"

	"github.com/rouse-vm/rouse/internal/assets"
)

// Setup skips the test if set-up has yet to provide something. With
// ROUSE_REQUIRE_DEPS=1 it fails the test instead, so that a run which is meant to
// be complete cannot pass by skipping.
func Setup(tb testing.TB) {
	tb.Helper()
	err := errors.Join(assets.Missing()...)
	switch {
	case err == nil:
	case os.Getenv("ROUSE_REQUIRE_DEPS") == "1":
		tb.Fatal(err)
	default:
		tb.Skip(err)
	}
}
