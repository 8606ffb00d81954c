package testbed

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"testing"

	"github.com/rouse-vm/rouse/internal/testbed/needs"
)

// maxLogShown is how much of the end of the server's log a failed test prints.
const maxLogShown = 32 << 10

// T is a Server as one test uses it. Its helpers fail that test, so they are for
// the test's own goroutine.
type T struct {
	*Server
	tb testing.TB
}

// New starts a server for this test alone, with these flags. It has no app image
// until the test needs one. In the quick tests it makes spares only if a flag says so:
// each costs more than the start that it is for, and the shared server has them.
func New(tb testing.TB, args ...string) *T {
	tb.Helper()
	return NewWith(tb, Options{Args: args})
}

// NewWith is New with more options.
func NewWith(tb testing.TB, options Options) *T {
	tb.Helper()
	needs.Setup(tb)
	options.noSpares = !full
	server, err := Start(tb.Context(), options)
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() {
		if err := server.Close(); err != nil {
			tb.Error(err)
		}
	})
	return server.For(tb)
}

// Upstream is the DNS server that the shared server asks. It exists only where a test
// has given a netns.Host its address.
const Upstream = "44.199.0.53:53"

var shared struct {
	once   sync.Once
	server *Server
	err    error
}

// Shared returns the server that a package's tests share, with the app's image.
// They must leave it running, and its policy as it is. The package uses Main.
func Shared(tb testing.TB) *T {
	tb.Helper()
	needs.Setup(tb)
	shared.once.Do(func() {
		if shared.server, shared.err = Start(context.Background(), Options{Args: []string{"--dns-upstream", Upstream}}); shared.err == nil {
			shared.err = shared.server.ImportApp(context.Background())
		}
	})
	if shared.err != nil {
		tb.Fatal(shared.err)
	}
	return shared.server.For(tb)
}

// For returns the server for use by a test or a subtest. If that fails, it shows
// what the server logged meanwhile.
func (s *Server) For(tb testing.TB) *T {
	tb.Helper()
	from := 0
	if s == shared.server {
		from = len(s.Log())
	}
	tb.Cleanup(func() {
		if log := s.Log(); tb.Failed() {
			tb.Logf("the log of roused:\n%s", log[min(max(from, len(log)-maxLogShown), len(log)):])
		}
	})
	return &T{s, tb}
}

// In is For with no showing of the log, for a subtest whose parent shows it.
func (s *Server) In(tb testing.TB) *T {
	tb.Helper()
	return &T{s, tb}
}

// Main runs a package's tests with no route out, and then ends the shared server and
// cleans up.
func Main(m *testing.M) {
	Isolate()
	code := m.Run()
	var err error
	if shared.server != nil {
		err = shared.server.Close()
	}
	if err = errors.Join(err, Cleanup()); err != nil {
		fmt.Fprintln(os.Stderr, err)
		code = 1
	}
	os.Exit(code)
}

// Check fails the test if err is not nil.
func (t *T) Check(err error) {
	t.tb.Helper()
	if err != nil {
		t.tb.Fatal(err)
	}
}

// Eventually polls until something is true, for at most Limit.
func (t *T) Eventually(what string, check func() bool) {
	t.tb.Helper()
	if Poll(t.tb.Context(), func() (bool, error) { return check(), nil }) != nil {
		t.tb.Fatalf("gave up waiting until %s", what)
	}
}

// Run runs the CLI, which must succeed, and returns its output.
func (t *T) Run(args ...string) string {
	t.tb.Helper()
	result := t.CLI(t.tb.Context(), args...)
	if result.Code != 0 {
		t.tb.Fatalf("rouse %q exited with %d:\n%s%s", args, result.Code, result.Stdout, result.Stderr)
	}
	return result.Stdout
}
