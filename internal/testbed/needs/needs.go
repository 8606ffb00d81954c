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
	require(tb, errors.Join(assets.Missing()...))
}

// Programs is Setup for programs that only tests use, which `make test` installs.
func Programs(tb testing.TB, names ...string) {
	tb.Helper()
	for _, name := range names {
		_, err := assets.Program(name)
		require(tb, err)
	}
}

func require(tb testing.TB, err error) {
	tb.Helper()
	switch {
	case err == nil:
	case os.Getenv("ROUSE_REQUIRE_DEPS") == "1":
		tb.Fatal(err)
	default:
		tb.Skip(err)
	}
}

// GVisor is Setup for a test that runs gVisor, given what gvisor.Check says. An ordinary user's
// tests run in a user namespace that has no subordinate IDs, so it is skipped unless root started them.
func GVisor(tb testing.TB, lack error) {
	tb.Helper()
	if os.Geteuid() != 0 && os.Getenv("ROUSE_TEST_SET_UP") != "1" {
		tb.Skip("the tests of gVisor need root")
	}
	Setup(tb)
	require(tb, lack)
}
