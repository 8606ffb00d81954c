package ignite

import (
	"testing"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/controller/drivertest"
	"github.com/rouse-vm/rouse/ignite/image"
	"github.com/rouse-vm/rouse/internal/driver"
)

func TestMain(m *testing.M) { drivertest.Main(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// open returns a driver that is closed with the test, its runtime, and its base image.
func open(t *testing.T, warmCache api.Size, options ...func(*driver.Config)) (*driver.Driver, *Runtime, string) {
	t.Helper()
	return drivertest.Open(t, warmCache, func(dir, agent string, images *image.Store) *Runtime {
		return New(Config{Dir: dir, Agent: agent, Images: images})
	}, options...)
}

// running returns a guest that has booted.
func running(t *testing.T, warmCache api.Size) (*Runtime, *drivertest.Box) {
	t.Helper()
	d, r, base := open(t, warmCache)
	b := drivertest.NewBox(t, d, base)
	b.Start(api.DepthCold)
	return r, b
}

func TestConformance(t *testing.T) {
	drivertest.Run(t, drivertest.Subject{Open: func(t *testing.T) (*driver.Driver, string) {
		t.Helper()
		d, _, base := open(t, api.GiB)
		return d, base
	}})
}
