package drivertest

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/ignite/image"
	"github.com/rouse-vm/rouse/internal/assets"
	"github.com/rouse-vm/rouse/internal/driver"
	"github.com/rouse-vm/rouse/internal/testbed"
	"github.com/rouse-vm/rouse/internal/testbed/needs"
)

// A package's tests take turns with one folder, so that its runtime probes and boots templates once.
var testDir = sync.OnceValues(func() (string, error) { return os.MkdirTemp("", "rouse-driver-") })

// Main is the TestMain of a package that calls Open.
func Main(m *testing.M) {
	testbed.Isolate()
	code := m.Run()
	dir, err := testDir()
	if err := errors.Join(err, os.RemoveAll(dir), testbed.Cleanup()); err != nil {
		fmt.Fprintln(os.Stderr, err)
		code = 1
	}
	os.Exit(code)
}

// Open returns a driver that is closed with the test, its one runtime, and the base image.
func Open[R driver.Runtime](t *testing.T, warmCache api.Size, build func(dir, agent string, images *image.Store) R, options ...func(*driver.Config)) (*driver.Driver, R, string) {
	t.Helper()
	needs.Setup(t)
	must := (&Box{t: t}).Must
	dir, dirErr := testDir()
	agent, agentErr := testbed.Agent()
	must(errors.Join(dirErr, agentErr))
	images, err := image.NewStore(filepath.Join(dir, "images"), assets.BusyBox())
	must(err)
	runtime := build(filepath.Join(dir, "runtime"), agent, images)
	config := driver.Config{Dir: filepath.Join(dir, "sandboxes"), WarmCache: warmCache, Runtimes: []driver.Runtime{runtime}}
	for _, option := range options {
		option(&config)
	}
	d, err := driver.New(t.Context(), config)
	must(err)
	t.Cleanup(func() { must(d.Close()) })
	base, err := images.Base(t.Context())
	must(err)
	return d, runtime, base.Digest
}
