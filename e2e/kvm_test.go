//go:build full

package e2e

import (
	"slices"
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
	// A spare's lock moves with it, from the folder of spares to a sandbox's.
	vmms := func(folder string) []string {
		t.Helper()
		return strings.Fields(h.Shell(`for pid in $(pidof qemu-system-x86_64); do
	if ls -l /proc/$pid/fd 2>/dev/null | grep -q "/` + folder + `/.*vmm.lock"; then echo $pid; fi
done`))
	}
	kill := func(pids []string) {
		t.Helper()
		h.Shell("kill -9 " + strings.Join(pids, " "))
	}
	awaitSpares := func() []string {
		t.Helper()
		h.Eventually("the spares are made", func() bool {
			info, err = h.Client.Info(ctx)
			h.Check(err)
			return info.Runtime.Spares.Pending == 0
		})
		spares := vmms("spares")
		if len(spares) == 0 || len(spares) != info.Runtime.Spares.Ready {
			t.Fatalf("the spares are %+v, and their VMMs %v", info.Runtime.Spares, spares)
		}
		return spares
	}
	// A spare that fails its hand-over is ended, so one that runs a sandbox has passed it.
	onSpare := func(what string, start func()) {
		t.Helper()
		spares := awaitSpares()
		start()
		running := vmms("states")
		if !slices.ContainsFunc(running, func(pid string) bool { return slices.Contains(spares, pid) }) {
			t.Fatalf("%s took none of the spares %v: the sandboxes' VMMs are %v", what, spares, running)
		}
	}
	visit("first", "1", "")

	// A long park moves the clock, and leaves the uptime where it was.
	const parked = 15 * time.Second
	for n, depth := range []api.Depth{api.DepthWarm, api.DepthMemory} {
		began, before := time.Now(), uptime("first")
		h.Park("first")
		if depth == api.DepthMemory {
			kill(vmms("states"))
		}
		time.Sleep(parked)
		if wake := func() { visit("first", strconv.Itoa(2+n), depth) }; depth == api.DepthMemory {
			onSpare("a wake", wake)
		} else {
			wake()
		}
		if ran := uptime("first") - before; ran <= 0 || ran > time.Since(began)-parked+clockSlack {
			t.Errorf("its uptime grew by %s in %s, of which it was parked for %s", ran, time.Since(began), parked)
		}
	}

	// With its spare dead too, it wakes in a new VMM.
	h.Park("first")
	kill(append(awaitSpares(), vmms("states")...))
	visit("first", "4", api.DepthMemory)

	snapshot := h.Done(h.Client.Snapshot(ctx, "first", api.SnapshotRequest{Name: "four", WithMemory: true}, "")).SnapshotID
	onSpare("a fork", func() { h.Done(h.Client.Fork(ctx, "first", api.ForkRequest{Names: []string{"forked"}}, "")) })
	h.Done(h.Client.Restore(ctx, snapshot, api.RestoreRequest{Name: "restored", WithMemory: true}, ""))
	random := map[string]bool{}
	for _, ref := range []string{"forked", "restored", "first"} {
		random[h.Get(ref, "/random").Body] = true
		visit(ref, "5", "")
		if uptime(ref) < time.Second {
			t.Errorf("the uptime of %s began again", ref)
		}
	}
	if len(random) != 3 {
		t.Errorf("the copies read the random bytes %v", random)
	}

	h.ParkCold("first")
	visit("first", "1", api.DepthCold)

	request.Name = "second"
	onSpare("a create", func() { h.Create(request) })
	visit("second", "1", "")

	// A park takes much private memory from under vCPUs that have run, and they go on.
	for _, ref := range []string{"first", "second", "forked", "restored"} {
		h.ParkCold(ref)
	}
	request.Name, request.Memory = "large", 320*api.MiB
	h.Create(request)
	visit("large", "1", "")
	shell := func(script string) string {
		t.Helper()
		return strings.TrimSpace(h.Run("exec", "large", "--", "sh", "-c", script))
	}
	shell("cd /dev/shm; echo kept > /file; dd if=/dev/urandom of=a bs=1M count=1; for n in $(seq 132); do cat a; done > b")
	h.Park("large")
	private := h.Shell(`awk '$1 == "RssAnon:" { print $2 }' /proc/` + strings.Join(vmms("states"), " ") + "/status")
	if kiB, err := strconv.Atoi(private); err != nil || kiB > 100<<10 {
		t.Errorf("the paused VMM holds %s KiB", private)
	}
	visit("large", "2", api.DepthWarm)
	if got := shell("cd /dev/shm; tail -c 1048576 b | cmp - a && cat /file"); got != "kept" {
		t.Errorf("it read %q", got)
	}
}

// clockSlack allows for a clock that is set twice over, on a host that is itself emulated.
const clockSlack = 3 * time.Second
