package e2e

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/rouse-vm/rouse/api"
	it "github.com/rouse-vm/rouse/ignite/image/imagetest"
)

func TestASnapshotIsRestoredColdOrWithItsProcesses(t *testing.T) {
	l := sharedLife(t)
	original := l.app(api.Settings{})
	id := original.ID
	l.answers(id, "/count", "1")
	l.sh(id, "echo unsynced > /root/note")
	disk, memory := l.snapshot(id, "disk", false), l.snapshot(id, "memory", true)
	l.answers(id, "/count", "2", "")
	l.sh(id, "echo later > /root/note")
	l.Park(id)
	asleep := l.snapshot(id, "asleep", true)
	l.update(id, api.UpdateRequest{TTL: new(api.Duration(time.Hour))})
	if disk.HasMemory || !memory.HasMemory || !asleep.HasMemory || disk.Size == 0 {
		t.Errorf("the snapshots are %+v", l.snapshots(id))
	}

	var survivor api.Sandbox
	for _, c := range []struct {
		snapshot    api.Snapshot
		withMemory  bool
		count, note string
	}{
		{disk, true, "1", "unsynced"}, {memory, false, "1", "unsynced"}, {memory, true, "2", "unsynced"}, {asleep, true, "3", "later"},
	} {
		survivor = l.restore(c.snapshot, api.RestoreRequest{WithMemory: c.withMemory})
		l.answers(survivor.ID, "/count", c.count)
		l.want("the note of "+c.snapshot.Name, l.sh(survivor.ID, "cat /root/note; echo mine > /root/note"), c.note)
		if survivor.ParentID != id || survivor.LineageID != id || survivor.Memory != original.Memory || !survivor.ExpiresAt.Equal(survivor.CreatedAt.Add(time.Hour)) {
			t.Errorf("the restored sandbox is %+v", survivor)
		}
	}
	l.wantHostClock(survivor.ID)

	larger := l.restore(memory, api.RestoreRequest{Memory: 256 * api.MiB})
	if kib, _ := strconv.Atoi(l.sh(larger.ID, "grep -q unsynced /root/note; awk '/MemTotal/ { print $2 }' /proc/meminfo")); kib < 220<<10 || larger.Memory != 256*api.MiB {
		t.Errorf("it sees %d KiB, and is %+v", kib, larger)
	}

	l.want("the original's story", l.story(id), "CREATING RUNNING PARKING PARKED")
	l.answers(id, "/count", "3")
	l.ParkCold(id)
	if cold := l.snapshot(id, "cold", true); cold.HasMemory {
		t.Errorf("a sandbox with no memory gave %+v", cold)
	}
	l.Check(l.Client.RemoveSnapshot(t.Context(), disk.ID))
	l.want("the snapshots that went with it", strconv.Itoa(l.remove(id).SnapshotsRemoved), "3")
	l.wantNoFiles(id, disk.ID, memory.ID, asleep.ID)
	l.fails(api.CodeNotFound, memory.ID, "snapshot restore "+memory.ID)
	l.Park(survivor.ID)
	l.answers(survivor.ID, "/count", "4")
}

func TestADiskSnapshotLeavesTheClockRight(t *testing.T) {
	onMicroVM(t, "clock of its own")
	l := sharedLife(t)
	id := l.app(api.Settings{}).ID
	l.sh(id, "date -s 2001-02-03") // as if the copy had paused it for years
	l.snapshot(id, "disk", false)
	l.wantHostClock(id)
}

func TestScheduledSnapshotsKeepTheNewestAndAreNoActivity(t *testing.T) {
	l := sharedLife(t)
	id := l.app(api.Settings{}).ID
	byHand := l.snapshot(id, "by-hand", false)
	l.sh(id, "echo saved > /root/note")
	l.update(id, api.UpdateRequest{SnapshotSchedule: &api.Schedule{Every: api.Duration(time.Second), Keep: 2}})
	l.Eventually("it has taken four", func() bool { return len(l.events(id, api.EventSnapshot)) > 4 })
	l.update(id, api.UpdateRequest{IdleTTL: new(api.Duration(2 * time.Second))})
	l.AwaitStatus(id, api.StatusParked)

	kept, taken := l.snapshots(id), l.events(id, api.EventSnapshot)
	if len(kept) != 3 || kept[0].ID != byHand.ID || !kept[1].Scheduled || !strings.Contains(taken[len(taken)-1].Message, kept[2].ID) {
		t.Fatalf("it keeps %+v of %+v", kept, taken)
	}
	l.want("the note", l.sh(l.restore(kept[2], api.RestoreRequest{}).ID, "cat /root/note"), "saved")
	if now := l.snapshots(id); !slices.Equal(now, kept) {
		t.Errorf("while parked its snapshots became %+v", now)
	}
}

func TestAnUpgradeKeepsTheDataAndCanBeRolledBack(t *testing.T) {
	l := sharedLife(t)
	for version, user := range map[string]string{"v1": "", "v2": "", "broken": "nobody-knows"} {
		image := shellImage(l.T, it.GzipLayer(it.Tar(it.File("www/version", version), it.File("data/shipped", version))))
		image.Config.Cmd = []string{"sh", "-c", "trap 'echo " + version + " >> /data/stops; exit' TERM; busybox httpd -f -p 8080 -h /www & wait"}
		image.Config.Volumes, image.Config.User = map[string]struct{}{"/data": {}}, user
		importByCLI(l.T, "upgrade-"+version, image)
		t.Cleanup(func() { _ = l.Client.RemoveImage(context.Background(), "upgrade-"+version) })
	}
	request := smallSandboxOf("upgrade-v1")
	request.Name, request.Ports = "upgraded", []api.Port{{Port: 8080}}
	before := l.Create(request)
	id := before.ID
	l.answers("upgraded", "/version", "v1")
	l.sh(id, "echo row > /data/db; busybox chown 12:34 /data/db; busybox chmod 640 /data/db; echo cache > /scratch")
	const look = "cd /data; stat -c '%u:%g %a' db; cat db stops; cat /scratch 2>/dev/null || echo lost"

	op, err := l.Client.Upgrade(t.Context(), id, api.UpgradeRequest{Image: "upgrade-v2"}, "")
	l.answers("upgraded", "/version", "v2") // held meanwhile
	op = l.Done(op, err)
	l.want("what it says that it kept", strings.Join(op.Kept, " "), "/data")
	l.want("what it has", l.sh(id, look), "12:34 640\nrow\nv1\nlost")
	l.want("a kept file that both images have", l.sh(id, "cat /data/shipped"), "v1")
	if after := l.Sandbox(id); after.Image != "upgrade-v2" || after.Ports[0].URL != before.Ports[0].URL || after.Address != before.Address || after.SSHHostKey != before.SSHHostKey {
		t.Errorf("it was %+v, and is %+v", before, after)
	}
	l.sh(id, "echo newer >> /data/db")

	l.fails(api.CodeBootFailed, "stays on image upgrade-v2", "upgrade upgraded --image upgrade-broken")
	l.answers("upgraded", "/version", "v2")
	l.want("what it has after a failure", l.sh(id, look), "12:34 640\nrow\nnewer\nv1\nv2\nlost")
	if all := l.snapshots(id); len(all) != 1 || all[0].ID != op.SnapshotID || all[0].Image != "upgrade-v1" {
		t.Errorf("its snapshots are %+v", all)
	}

	l.Park(id)
	l.Check(l.Client.RemoveImage(t.Context(), "upgrade-v1"))
	l.sees("^Rolled upgraded back to upgrade-v1", "upgrade upgraded --rollback")
	l.answers("upgraded", "/version", "v1")
	l.want("what it has again", l.sh(id, look), "12:34 640\nrow\nv1\ncache")
	undone := l.restore(l.snapshots(id)[1], api.RestoreRequest{})
	l.want("what the rollback set aside", l.sh(undone.ID, "cat /data/db /www/version"), "row\nnewer\nv2")
	l.fails(api.CodeWrongStatus, "no upgrade to roll back", "upgrade upgraded --rollback")

	op = l.Done(l.Client.Upgrade(t.Context(), id, api.UpgradeRequest{Image: "upgrade-v2", Keep: []string{"/scratch", "/typo"}}, ""))
	l.want("what it says that it kept", strings.Join(op.Kept, " "), "/scratch")
	l.want("the named paths", l.sh(id, "cat /scratch; find /data -type f"), "cache\n/data/shipped")
	l.sees(`"/typo" was to be kept`, "events upgraded")
}
