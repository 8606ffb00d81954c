// Package drivertest is the conformance suite that every runtime must pass.
package drivertest

import (
	"context"
	"errors"
	"io/fs"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/internal/driver"
)

// Subject is the runtime under test.
type Subject struct {
	// Open returns a driver that is closed with the test, and an image that has BusyBox.
	// Each is on the same folder, and has a warm cache with room for a few guests.
	Open func(*testing.T) (*driver.Driver, string)
	// UptimeCountsParks says that to its guests a park is like a suspend.
	UptimeCountsParks bool
	// NoPowerOff says that its guests cannot end themselves.
	NoPowerOff bool
}

// Run runs the suite, one test at a time.
func Run(t *testing.T, subject Subject) {
	t.Helper()
	d, image := subject.Open(t)
	for _, test := range []struct {
		name string
		run  func(*testing.T, *Box)
	}{
		{"memory and files survive parks of both depths", survivesParks},
		{"a stop keeps synced files and no memory", stopKeepsDisk},
		{"a wake spends the memory image", wakeSpendsImage},
		{"a wake sets the clock and keeps the uptime", subject.keepsTime},
		{"much changed memory survives parks and copies", keepsLargeMemory},
		{"copies of a running guest are whole and independent", capturesRunning},
		{"copies of a parked guest have their own identity and randomness", copiesParked},
		{"the NIC works after each wake, and a park resets its connections", networkFollowsParks},
		{"a copy has its own address and none of the original's connections", copyHasOwnNetwork},
		{"a guest without a NIC has only loopback", withoutNIC},
		{"a park that fails leaves the guest running", failedPark},
		{"a capture that fails leaves nothing", failedCapture},
		{"a guest that powers off ends its instance, or is refused", subject.guestHalts},
		{"a removed state is gone", removes},
		{"a killed VM ends its instance and keeps synced writes", killedVM},
		{"a killed warm VM costs only time", killedWarmVM},
		{"a passing error keeps the memory image", passingError},
		{"the warm cache evicts the oldest", evictsOldest},
		{"a new driver adopts live VMs and keeps parked images", subject.recovers},
	} {
		t.Run(test.name, func(t *testing.T) {
			b := NewBox(t, d, image)
			b.Start(api.DepthCold)
			test.run(t, b)
		})
	}
}

func survivesParks(t *testing.T, b *Box) {
	t.Helper()
	for n, depth := range []api.Depth{api.DepthWarm, api.DepthMemory, api.DepthMemory, api.DepthWarm} {
		b.Count(strconv.Itoa(n + 1))
		b.Shell("echo -n " + strconv.Itoa(n) + " | tee -a /file >> /dev/shm/file")
		b.Park()
		if err := b.Ended(); err != nil {
			t.Fatalf("a parked instance ended with %v", err)
		}
		if depth == api.DepthMemory {
			b.Driver.MakeRoom(0)
		}
		b.Start(depth)
	}
	b.Expect("cat /file /dev/shm/file", "01230123")
}

func stopKeepsDisk(t *testing.T, b *Box) {
	t.Helper()
	b.Count("1")
	b.Shell("echo kept > /file; echo lost > /dev/shm/file")
	b.Must(b.Instance.Guest().Sync(b.Context()))
	b.Must(errors.Join(b.Instance.Stop(), b.Instance.Stop()))
	b.Start(api.DepthCold)
	b.Count("1")
	b.Expect("cat /file; test ! -e /dev/shm/file", "kept")
}

func wakeSpendsImage(t *testing.T, b *Box) {
	t.Helper()
	b.Park()
	expectMemory(t, b, true)
	b.Start(api.DepthWarm)
	expectMemory(t, b, false)
	b.Park()
	b.Must(b.Driver.DropMemory(b.Key))
	expectMemory(t, b, false)
	b.Start(api.DepthCold)
}

func expectMemory(t *testing.T, b *Box, want bool) {
	t.Helper()
	stored, err := b.Driver.Stat(b.Key)
	if err != nil || stored.HasMemory != want || stored.DiskUsed == 0 {
		t.Fatalf("stored %+v, %v; want memory=%v", stored, err, want)
	}
}

func (s Subject) keepsTime(t *testing.T, b *Box) {
	t.Helper()
	const away = 2 * time.Second
	read := func(script string) time.Duration {
		d, err := time.ParseDuration(b.Shell(script) + "s")
		b.Must(err)
		return d
	}
	const uptime = "cut -d' ' -f1 /proc/uptime"
	start, before := time.Now(), read(uptime)
	b.Park()
	b.Driver.MakeRoom(0)
	time.Sleep(away)
	woke := time.Now()
	b.Start(api.DepthMemory)
	if clock := time.Unix(0, int64(read("date +%s"))); clock.Before(woke.Add(-time.Second)) || clock.After(time.Now()) {
		t.Errorf("the guest's clock is %v at %v", clock, time.Now())
	}
	const rounding = 50 * time.Millisecond
	var counted time.Duration
	if s.UptimeCountsParks {
		counted = away
	}
	if ran := read(uptime) - before; ran < counted || ran > time.Since(start)-away+counted+rounding {
		t.Errorf("the uptime grew by %v in %v, of which %v was parked", ran, time.Since(start), away)
	}
}

func keepsLargeMemory(t *testing.T, b *Box) {
	t.Helper()
	const sum = "cat /dev/shm/a /dev/shm/b | md5sum"
	b.Shell("head -c 1000001 /dev/urandom > /dev/shm/b; for i in $(seq 40); do cat /dev/shm/b; done > /dev/shm/a")
	b.Park()
	b.Driver.MakeRoom(0)
	b.Start(api.DepthMemory)
	first := b.Shell("echo one | dd of=/dev/shm/a conv=notrunc status=none; " + sum)
	b.Park()
	child := b.Sibling()
	b.Must(b.Driver.Copy(b.Context(), b.Key, child.Key, true))

	b.Start(api.DepthWarm)
	second := b.Shell("echo two | dd of=/dev/shm/a conv=notrunc status=none; " + sum)
	b.Park()
	b.Driver.MakeRoom(0)
	b.Start(api.DepthMemory)
	b.Expect(sum, second)
	child.Start(api.DepthMemory)
	child.Expect(sum, first)
}

func capturesRunning(t *testing.T, b *Box) {
	t.Helper()
	b.Count("1")
	b.Shell("echo stale > /file; sync")
	discard, err := b.Instance.CopyAhead(b.Context())
	b.Must(err)
	defer discard()
	b.Shell("echo before > /file")
	whole, diskOnly := b.Sibling(), b.Sibling()
	b.Must(b.Instance.Guest().Freeze(b.Context()))
	calls := 0
	b.Must(b.Instance.Capture(b.Context(), whole.Key, true, func() { calls++ }))
	b.Resume()
	b.Must(b.Instance.Capture(b.Context(), diskOnly.Key, false, func() { calls++ }))
	if calls != 2 {
		t.Fatalf("two captures called back %d times", calls)
	}
	b.Count("2")
	b.Count("3")
	b.Shell("echo after > /file; sync")
	b.Must(b.Driver.Remove(b.Key))

	whole.Start(api.DepthMemory)
	whole.Count("2")
	whole.Expect("echo 3 2>/dev/null > /proc/sys/vm/drop_caches; cat /file", "before")
	diskOnly.Start(api.DepthCold)
	diskOnly.Expect("cat /file", "before")
}

func copiesParked(t *testing.T, b *Box) {
	t.Helper()
	const random = "head -c 16 /dev/urandom | md5sum"
	b.Count("1")
	b.Park()
	boxes := []*Box{b.Sibling(), b.Sibling()}
	for _, child := range boxes {
		b.Must(b.Driver.Copy(b.Context(), b.Key, child.Key, true))
		child.Start(api.DepthMemory)
	}
	b.Start(api.DepthWarm)
	var seen []string
	for _, box := range append(boxes, b) {
		value := box.Shell(random)
		if slices.Contains(seen, value) {
			t.Errorf("two guests read the same random bytes")
		}
		seen = append(seen, value)
		box.Expect("hostname; cat /etc/hostname", string(box.Key+"\n"+box.Key))
		box.Count("2")
	}
}

func cancelled() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}

func failedPark(t *testing.T, b *Box) {
	t.Helper()
	b.Count("1")
	b.Must(b.Instance.Guest().Freeze(b.Context()))
	if b.Instance.Park(cancelled()) == nil {
		t.Fatal("a cancelled park succeeded")
	}
	expectMemory(t, b, false)
	b.Resume()
	b.Count("2")
}

func failedCapture(t *testing.T, b *Box) {
	t.Helper()
	to := b.Sibling()
	if b.Instance.Capture(cancelled(), to.Key, false, func() {}) == nil {
		t.Fatal("a cancelled capture succeeded")
	}
	expectGone(t, to)
	b.Count("1")
}

func (s Subject) guestHalts(t *testing.T, b *Box) {
	t.Helper()
	b.Shell("echo kept > /file; sync")
	_, _, _ = b.Instance.Guest().Run(b.Context(), []string{"poweroff", "-f"}, 0)
	if s.NoPowerOff {
		b.Count("1")
		return
	}
	if b.Ended() == nil {
		t.Fatal("the instance ended with no reason")
	}
	b.Start(api.DepthCold)
	b.Expect("cat /file", "kept")
}

func removes(t *testing.T, b *Box) {
	t.Helper()
	b.Must(errors.Join(b.Driver.Remove(b.Key), b.Driver.Remove(b.Key), b.Ended()))
	expectGone(t, b)
	if _, _, err := b.Driver.Start(b.Context(), b.Machine); err == nil {
		t.Error("a removed state started")
	}
}

func expectGone(t *testing.T, b *Box) {
	t.Helper()
	if _, err := b.Driver.Stat(b.Key); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the state is still there: %v", err)
	}
}
