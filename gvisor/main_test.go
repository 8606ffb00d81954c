package gvisor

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
	"github.com/rouse-vm/rouse/internal/driver"
	"github.com/rouse-vm/rouse/internal/testbed"
	"github.com/rouse-vm/rouse/internal/testbed/needs"
)

// The tests take turns with one folder, so that it is probed once.
var testDir = sync.OnceValues(func() (string, error) { return os.MkdirTemp("", "rouse-gvisor-") })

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

// open returns a driver that is closed with the test, its runtime, and its base image.
func open(t *testing.T) (*driver.Driver, *Runtime, string) {
	t.Helper()
	needs.GVisor(t, Check(t.Context()))
	dir, err := testDir()
	must(t, err)
	agent, err := testbed.Agent()
	must(t, err)
	images, err := image.NewStore(filepath.Join(dir, "images"), assets.BusyBox())
	must(t, err)
	r := New(Config{Dir: filepath.Join(dir, Name), Agent: agent, Images: images})
	d, err := driver.New(t.Context(), driver.Config{Dir: filepath.Join(dir, "sandboxes"), WarmCache: api.GiB, Runtimes: []driver.Runtime{r}})
	must(t, err)
	t.Cleanup(func() { must(t, d.Close()) })
	base, err := images.Base(t.Context())
	must(t, err)
	return d, r, base.Digest
}

// running returns a guest that has booted.
func running(t *testing.T) (*Runtime, *drivertest.Box) {
	t.Helper()
	d, r, base := open(t)
	b := drivertest.NewBox(t, d, base)
	b.Start(api.DepthCold)
	return r, b
}

func TestConformance(t *testing.T) {
	drivertest.Run(t, drivertest.Subject{
		Open: func(t *testing.T) (*driver.Driver, string) {
			t.Helper()
			d, _, base := open(t)
			return d, base
		},
		UptimeCountsParks: true, NoPowerOff: true,
	})
}
