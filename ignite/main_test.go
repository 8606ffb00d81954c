package ignite

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/controller/drivertest"
	"github.com/rouse-vm/rouse/ignite/image"
	"github.com/rouse-vm/rouse/internal/assets"
	"github.com/rouse-vm/rouse/internal/testbed"
	"github.com/rouse-vm/rouse/internal/testbed/needs"
)

// The tests take turns with one folder, so that its template is booted once.
var testDir = sync.OnceValues(func() (string, error) { return os.MkdirTemp("", "rouse-ignite-") })

func TestMain(m *testing.M) {
	testbed.Isolate()
	code := m.Run()
	dir, err := testDir()
	if err := errors.Join(err, os.RemoveAll(dir), testbed.Cleanup()); err != nil {
		fmt.Fprintln(os.Stderr, err)
		code = 1
	}
	os.Exit(code)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func testConfig(t *testing.T) Config {
	t.Helper()
	needs.Setup(t)
	dir, err := testDir()
	must(t, err)
	agent, err := testbed.Agent()
	must(t, err)
	images, err := image.NewStore(filepath.Join(dir, "images"), assets.BusyBox())
	must(t, err)
	return Config{Dir: filepath.Join(dir, "microvm"), Agent: agent, WarmCache: 1 << 30, Images: images}
}

// open returns a driver that is closed with the test, and its base image.
func open(t *testing.T, config Config) (*Driver, string) {
	t.Helper()
	d, err := New(t.Context(), config)
	must(t, err)
	t.Cleanup(func() { must(t, d.Close()) })
	base, err := config.Images.Base(t.Context())
	must(t, err)
	return d, base.Digest
}

// running returns a guest that has booted.
func running(t *testing.T, config Config) (*Driver, *drivertest.Box) {
	t.Helper()
	d, base := open(t, config)
	b := drivertest.NewBox(t, d, base)
	b.Start(api.DepthCold)
	return d, b
}

func TestConformance(t *testing.T) {
	d, base := open(t, testConfig(t))
	drivertest.Run(t, drivertest.Subject{Driver: d, ImageDigest: base})
}
