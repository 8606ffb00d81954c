package acmetest

import (
	"encoding/pem"
	"log"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/letsencrypt/pebble/v2/ca"
	"github.com/letsencrypt/pebble/v2/db"
	"github.com/letsencrypt/pebble/v2/va"
	"github.com/letsencrypt/pebble/v2/wfe"
)

// Pebble reads these when it starts. They turn off its random delays and refusals.
func init() {
	_ = os.Setenv("PEBBLE_VA_NOSLEEP", "1")
	_ = os.Setenv("PEBBLE_WFE_NONCEREJECT", "0")
}

// CA is Pebble, the ACME server that Let's Encrypt makes for tests. It really
// checks each challenge.
type CA struct {
	Directory string
	// DirectoryCAFile is what to trust for Directory, and RootFile for what it issues.
	DirectoryCAFile, RootFile string

	mu  sync.Mutex
	log strings.Builder
}

// NewCA runs a CA until the test ends. It looks names up at resolver, and makes its
// HTTP and TLS challenges at these ports.
func NewCA(tb testing.TB, resolver *DNS, httpPort, tlsPort int) *CA {
	tb.Helper()
	dir := tb.TempDir()
	c := &CA{DirectoryCAFile: filepath.Join(dir, "directory.crt"), RootFile: filepath.Join(dir, "root.crt")}
	logger, store := log.New(c, "", log.Ltime), db.NewMemoryStore()
	issuer := ca.New(logger, store, "", "ecdsa", 0, 1, map[string]ca.Profile{"default": {}})
	front := wfe.New(logger, store, va.New(logger, httpPort, tlsPort, false, resolver.Address, store), issuer, nil, false, false, 0, 0)
	server := httptest.NewTLSServer(front.Handler())
	tb.Cleanup(func() {
		if server.Close(); tb.Failed() {
			tb.Logf("the log of the CA:\n%s", c.Log())
		}
	})
	c.Directory = server.URL + wfe.DirectoryPath
	must(tb, os.WriteFile(c.DirectoryCAFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), 0o600))
	must(tb, os.WriteFile(c.RootFile, issuer.GetRootCert(0).PEM(), 0o600))
	return c
}

func (c *CA) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.log.Write(p)
}

// Log returns all that it has logged.
func (c *CA) Log() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.log.String()
}
