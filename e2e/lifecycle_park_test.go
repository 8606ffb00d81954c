package e2e

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/internal/testbed"
)

func TestFilesAndMemoryOutliveTenParks(t *testing.T) {
	l := sharedLife(t)
	id := l.app(api.Settings{}).ID
	var written []string
	for cycle := 1; cycle <= 10; cycle++ {
		n := strconv.Itoa(cycle)
		l.sh(id, fmt.Sprintf("echo %s > /root/%02[2]d; echo %[1]s >> /tmp/all; echo %[1]s >> /dev/shm/all", n, cycle))
		written = append(written, n)
		if cycle%2 == 1 {
			l.Park(id)
		} else {
			l.update(id, api.UpdateRequest{IdleTTL: new(api.Duration(time.Second))})
			if box := l.AwaitStatus(id, api.StatusParked); !box.HasMemory || !box.IdleDeadline.IsZero() {
				t.Errorf("after an idle park it is %+v", box)
			}
			l.update(id, api.UpdateRequest{IdleTTL: new(api.Duration(0))})
		}
		l.answers(id, "/count", n, api.DepthWarm, api.DepthMemory)
	}
	for _, files := range []string{"/root/??", "/tmp/all", "/dev/shm/all"} {
		l.want(files, l.sh(id, "cat "+files), strings.Join(written, "\n"))
	}
	l.want("its story", l.story(id), "CREATING RUNNING"+strings.Repeat(" PARKING PARKED WAKING RUNNING", 10))
}

// wantHostClock makes one request, which must see the host's time.
func (l lifeRig) wantHostClock(ref string) {
	l.t.Helper()
	before := time.Now()
	nanos, err := strconv.ParseInt(l.Get(ref, "/clock").Body, 10, 64)
	l.Check(err)
	if seen, after := time.Unix(0, nanos), time.Now(); seen.Before(before.Add(-time.Second)) || seen.After(after.Add(time.Second)) {
		l.t.Errorf("the app saw %s, between %s and %s", seen, before, after)
	}
}

func TestAWakeSetsTheClockAndLeavesTheUptime(t *testing.T) {
	onMicroVM(t, "clock of its own")
	l := sharedLife(t)
	id := l.app(api.Settings{}).ID
	uptime := func() time.Duration {
		up, err := time.ParseDuration(l.sh(id, "cut -d' ' -f1 /proc/uptime") + "s")
		l.Check(err)
		return up
	}
	const parkedFor = 3 * time.Second
	start, before := time.Now(), uptime()
	l.sh(id, "date -s 2001-02-03") // as if the park had lasted for years
	l.Park(id)
	time.Sleep(parkedFor)
	l.wantHostClock(id)
	if grown, awake := uptime()-before, time.Since(start)-parkedFor; grown <= 0 || grown > awake+time.Second/2 {
		t.Errorf("the uptime grew by %s, and it was awake for at most %s", grown, awake)
	}
}

func TestAParkWithoutMemoryKeepsUnsyncedWritesAndEndsProcesses(t *testing.T) {
	l := sharedLife(t)
	request := testbed.App()
	request.Command = []string{"sh", "-c", "echo boot >> /root/story; trap 'echo stop >> /root/story; exit' TERM; /bin/app & wait"}
	request.WaitPort = testbed.AppPort
	id := l.Create(request).ID
	l.answers(id, "/count", "1")
	sum := l.sh(id, "touch /dev/shm/gone; head -c 3000000 /dev/urandom | tee /root/data | md5sum")
	l.ParkCold(id)
	if stats, err := l.Client.Stats(t.Context(), id); err != nil || stats.MemoryImageSize+stats.MemoryUsed != 0 || stats.DiskUsed > 100*api.MiB {
		t.Errorf("it uses %+v, %v", stats, err)
	}
	l.answers(id, "/count", "1", api.DepthCold)
	l.want("the file's sum", l.sh(id, "md5sum < /root/data"), sum)
	l.want("what it did", l.sh(id, "cat /root/story; ls /dev/shm"), "boot\nstop\nboot")
	if gib, _ := strconv.ParseFloat(l.sh(id, "df -k / | awk 'NR == 2 { print $2 / 1048576 }'"), 64); gib < 9.5 || gib > 10 {
		t.Errorf("its disk has %v GiB", gib)
	}
}

func TestOneOperationRunsAtATimeAndARepeatDoesNothing(t *testing.T) {
	l := sharedLife(t)
	ctx := t.Context()
	// The park lasts until a session from before it lets the hook end.
	hook := shellHook("until [ -e /tmp/go ]; do sleep 0.1; done")
	hook.Timeout = api.Duration(testbed.Limit)
	id := l.app(api.Settings{Hooks: api.Hooks{BeforePark: hook}}).ID
	session := startCLI(t, l.T, "exec", id, "--", "sh", "-c", "echo begun; read word; touch /tmp/go")
	session.expect("begun")
	park, err := l.Client.Park(ctx, id, api.ParkRequest{}, "")
	l.Check(err)
	for name, err := range map[string]error{
		"park": refusalOf(l.Client.Park(ctx, id, api.ParkRequest{}, "")), "wake": refusalOf(l.Client.Wake(ctx, id, api.WakeRequest{}, "")),
		"fork": refusalOf(l.Client.Fork(ctx, id, api.ForkRequest{}, "")), "remove": refusalOf(l.Client.Remove(ctx, id, "")),
		"snapshot": refusalOf(l.Client.Snapshot(ctx, id, api.SnapshotRequest{Name: "s"}, "")),
	} {
		if api.CodeOf(err) != api.CodeOperationInFlight || !strings.Contains(err.Error(), park.ID) {
			t.Errorf("a %s during a park gave %v", name, err)
		}
	}
	l.fails(api.CodeOperationInFlight, "rouse op wait "+park.ID, "rm "+id)
	if box := l.update(id, api.UpdateRequest{Hooks: &api.Hooks{}}); box.Status != api.StatusParking || box.OperationID != park.ID {
		t.Errorf("a change during a park gave %+v", box)
	}
	session.say("go\n")
	l.Done(park, nil)

	l.want("a second park", l.Done(l.Client.Park(ctx, id, api.ParkRequest{NoMemory: true}, "")).ID, park.ID)
	for _, line := range []string{"get", "stats", "events", "logs", "process list", "snapshot list", "ports list"} {
		l.sees("", line+" "+id)
	}
	wake := l.Done(l.Client.Wake(ctx, id, api.WakeRequest{}, ""))
	l.want("a second wake", l.Done(l.Client.Wake(ctx, id, api.WakeRequest{}, "")).ID, wake.ID)
	if wake.Wake != api.DepthWarm && wake.Wake != api.DepthMemory {
		t.Errorf("the wake was %+v", wake)
	}
	l.want("its story", l.story(id), "CREATING RUNNING PARKING PARKED WAKING RUNNING")
}

func refusalOf(_ api.Operation, err error) error { return err }

func TestTheAbsoluteTTLRemovesRunningAndParkedSandboxes(t *testing.T) {
	l := sharedLife(t)
	busy := l.app(api.Settings{IdleTTL: new(api.Duration(time.Hour)), TTL: new(api.Duration(time.Hour))})
	asleep := l.fork(busy.ID, 1)[0]
	if asleep.IdleTTL != busy.IdleTTL || !asleep.ExpiresAt.Equal(asleep.CreatedAt.Add(time.Hour)) || !asleep.ExpiresAt.After(busy.ExpiresAt) {
		t.Errorf("the child is %+v, and its parent %+v", asleep, busy)
	}
	l.Park(asleep.ID)
	snapshot := l.snapshot(asleep.ID, "last", true)
	work := startCLI(t, l.T, "exec", busy.ID, "--", "sh", "-c", "echo begun; sleep 600")
	work.expect("begun")

	for _, box := range []api.Sandbox{busy, asleep} {
		due := l.update(box.ID, api.UpdateRequest{TTL: new(api.Duration(time.Since(box.CreatedAt).Round(time.Second) + 2*time.Second))}).ExpiresAt
		if gone := l.AwaitStatus(box.ID, api.StatusTerminated); gone.UpdatedAt.Before(due) || !strings.Contains(gone.Reason, "TTL") {
			t.Errorf("it was due at %s, and is %+v", due, gone)
		}
		l.refuses(box.ID, api.CodeRemoved, box.ID)
	}
	work.finish(125)
	l.wantNoFiles(busy.ID, asleep.ID, snapshot.ID)
}

func TestACreateThatWaitsForAPortEndsWithItsSandbox(t *testing.T) {
	l := sharedLife(t)
	request := testbed.App()
	request.WaitPort, request.IdleTTL = 9, new(api.Duration(time.Second))
	create, err := l.Client.Create(t.Context(), request, "")
	l.Check(err)
	l.RemoveLater(create.SandboxID)
	l.AwaitStatus(create.SandboxID, api.StatusRunning)
	if create, err = l.Client.Operation(t.Context(), create.ID, 2500*time.Millisecond); err != nil || create.Status != api.OperationRunning {
		t.Fatalf("the create is %+v, %v", create, err)
	}
	l.remove(create.SandboxID)
	if _, err := l.Await(create, nil); api.CodeOf(err) != api.CodePortNotListening || !strings.Contains(err.Error(), "port 9") {
		t.Errorf("the create gave %v", err)
	}
	l.want("its story", l.story(create.SandboxID), "CREATING RUNNING TERMINATED")
}
