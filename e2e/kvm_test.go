//go:build full

package e2e

import (
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/internal/testbed"
	"github.com/rouse-vm/rouse/internal/testbed/nested"
)

func TestTheLifecycleWorksOnKVM(t *testing.T) {
	h := nested.Start(t, "--accelerator", "kvm")
	ctx := t.Context()
	info, err := h.Client.Info(ctx)
	h.Check(err)
	if info.Runtime.Accelerator != "kvm" {
		t.Fatalf("it runs guests as %+v", info.Runtime)
	}
	request := testbed.App()
	request.Name = "first"
	h.Create(request)

	visit := func(ref, count string, depth api.Depth) {
		t.Helper()
		before := time.Now()
		clock := h.Get(ref, "/clock")
		nanoseconds, _ := strconv.ParseInt(clock.Body, 10, 64)
		if at := time.Unix(0, nanoseconds); at.Before(before.Add(-clockSlack)) || at.After(time.Now().Add(clockSlack)) {
			t.Errorf("the clock of %s said %s between %s and %s", ref, at, before, time.Now())
		}
		if got := h.Get(ref, "/count").Body; got != count || clock.Header.Get("Rouse-Wake") != string(depth) {
			t.Fatalf("%s counted %s after the wake %q, want %s after %q", ref, got, clock.Header.Get("Rouse-Wake"), count, depth)
		}
	}
	uptime := func(ref string) time.Duration {
		t.Helper()
		seconds, _, _ := strings.Cut(h.Run("exec", ref, "--", "cat", "/proc/uptime"), " ")
		up, err := time.ParseDuration(seconds + "s")
		h.Check(err)
		return up
	}
	visit("first", "1", "")

	// A long park moves the clock, and leaves the uptime where it was.
	const parked = 15 * time.Second
	for n, depth := range []api.Depth{api.DepthWarm, api.DepthMemory} {
		began, before := time.Now(), uptime("first")
		h.Park("first")
		if depth == api.DepthMemory {
			h.Shell(`for pid in $(pidof qemu-system-x86_64); do kill -9 $pid; done`)
		}
		time.Sleep(parked)
		visit("first", strconv.Itoa(2+n), depth)
		if ran := uptime("first") - before; ran <= 0 || ran > time.Since(began)-parked+clockSlack {
			t.Errorf("its uptime grew by %s in %s, of which it was parked for %s", ran, time.Since(began), parked)
		}
	}

	snapshot := h.Done(h.Client.Snapshot(ctx, "first", api.SnapshotRequest{Name: "three", WithMemory: true}, "")).SnapshotID
	h.Done(h.Client.Fork(ctx, "first", api.ForkRequest{Names: []string{"forked"}}, ""))
	h.Done(h.Client.Restore(ctx, snapshot, api.RestoreRequest{Name: "restored", WithMemory: true}, ""))
	random := map[string]bool{}
	for _, ref := range []string{"forked", "restored", "first"} {
		random[h.Get(ref, "/random").Body] = true
		visit(ref, "4", "")
		if uptime(ref) < time.Second {
			t.Errorf("the uptime of %s began again", ref)
		}
	}
	if len(random) != 3 {
		t.Errorf("the copies read the random bytes %v", random)
	}

	h.ParkCold("first")
	visit("first", "1", api.DepthCold)
}

// clockSlack allows for a clock that is set twice over, on a host that is itself emulated.
const clockSlack = 3 * time.Second
