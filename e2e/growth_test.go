package e2e

import (
	"testing"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/internal/testbed"
)

func TestParkedSandboxesHoldNoProcessDescriptorOrGoroutine(t *testing.T) {
	t.Parallel()
	const copies = 1000
	s := testbed.New(t, "--warm-cache", "0", "--spares", "0")
	for _, name := range []string{"real", "model"} {
		request := testbed.App()
		request.Name, request.WaitPort = name, testbed.AppPort
		s.Create(request)
		s.Get(name, "/count")
		s.Park(name)
	}
	usage := func() (testbed.Footprint, float64, bool) {
		metrics, metricsErr := s.Metrics(t.Context())
		footprint, err := testbed.FootprintOf(s.PID())
		return footprint, metrics["go_goroutines"], metricsErr == nil && err == nil
	}
	s.Check(s.Restart(t.Context()))
	few, fewGoroutines, ok := usage()
	if !ok || fewGoroutines == 0 {
		t.Fatal("cannot read what roused holds")
	}

	s.Check(s.Multiply(t.Context(), "model", copies))
	seen := map[string]bool{}
	for sandbox, err := range s.Client.AllSandboxes(t.Context(), api.SandboxFilter{Status: api.StatusParked}) {
		if s.Check(err); seen[sandbox.ID] {
			t.Fatalf("%s is listed twice", sandbox.ID)
		}
		seen[sandbox.ID] = true
	}
	if len(seen) != copies+2 {
		t.Fatalf("%d sandboxes are parked, want %d", len(seen), copies+2)
	}
	if count := s.Get("real", "/count").Body; count != "2" {
		t.Errorf("the counter is at %s after the wake", count)
	}
	s.Park("real")
	// The slack is for the test's own connections.
	s.Eventually("it holds what it did with two", func() bool {
		many, goroutines, ok := usage()
		return ok && many.Processes == few.Processes && many.Descriptors <= few.Descriptors+10 && goroutines <= fewGoroutines+10
	})
}
