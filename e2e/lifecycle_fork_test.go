package e2e

import (
	"context"
	"net/http"
	"os/exec"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/internal/testbed"
)

// wantOwnIdentities checks that no two sandboxes share anything, by the API or from inside.
// Each one's first request must be this.
func (l lifeRig) wantOwnIdentities(boxes ...api.Sandbox) {
	l.t.Helper()
	seen := map[string]string{}
	for _, box := range boxes {
		for _, own := range []string{l.Get(box.ID, "/random").Body, box.ID, box.Address, box.SSHHostKey} {
			if other, shared := seen[own]; shared || own == "" {
				l.t.Errorf("%s and %s share %q", box.ID, other, own)
			}
			seen[own] = box.ID
		}
		l.answers(box.ID, "/hostname", box.ID)
	}
}

func TestNoTwoSandboxesShareRandomnessOrIdentity(t *testing.T) {
	l := ownLife(t, "--capacity-cpus", "9", "--spares", "2")
	parent := l.app(api.Settings{})
	snapshot := l.snapshot(parent.ID, "seed", true)
	for name, makeEight := range map[string]func(lifeRig) []api.Sandbox{
		"forks": func(l lifeRig) []api.Sandbox { return l.fork(parent.ID, 8) },
		"restores": func(l lifeRig) (boxes []api.Sandbox) {
			for range 8 {
				boxes = append(boxes, l.restore(snapshot, api.RestoreRequest{WithMemory: true}))
			}
			return boxes
		},
		"creates": func(l lifeRig) (boxes []api.Sandbox) {
			for range 8 {
				boxes = append(boxes, l.Create(testbed.App()))
			}
			return boxes
		},
	} {
		l.step(name, func(l lifeRig) {
			boxes := makeEight(l)
			l.wantOwnIdentities(append(boxes, parent)...)
			for _, box := range boxes {
				l.remove(box.ID)
			}
		})
	}
}

func TestAForkGoesOnFromItsParentAndOutlivesIt(t *testing.T) {
	l := sharedLife(t)
	parent := l.app(api.Settings{
		Env: api.Env{"A": "b"}, Labels: api.Labels{"kin": "yes"}, IdleTTL: new(api.Duration(time.Hour)), Hooks: api.Hooks{OnWake: shellHook("true")},
	})
	instance := l.Get(parent.ID, "/instance").Body
	l.answers(parent.ID, "/count", "1")
	l.sh(parent.ID, "echo parent > /root/owner")
	process := startProcess(l.T, parent.ID, "echo early; until [ -e /tmp/go ]; do sleep 0.2; done; hostname; exit 3")

	child := l.fork(parent.ID, 1)[0]
	inherited := func(box api.Sandbox) api.Sandbox {
		return api.Sandbox{
			Status: box.Status, Name: box.Name, LineageID: box.LineageID, ImageDigest: box.ImageDigest, Command: box.Command, Env: box.Env,
			Labels: box.Labels, CPUs: box.CPUs, Memory: box.Memory, IdleTTL: box.IdleTTL, Network: box.Network, Hooks: box.Hooks,
		}
	}
	if !reflect.DeepEqual(inherited(child), inherited(parent)) || child.ParentID != parent.ID || !child.Ports[0].Public || !strings.Contains(child.Ports[0].URL, child.ID) {
		t.Errorf("the child is %+v, and its parent %+v", child, parent)
	}
	l.answers(child.ID, "/count", "2")
	l.answers(child.ID, "/count", "3")
	l.answers(parent.ID, "/count", "2")
	l.sh(child.ID, "grep parent /root/owner; echo child > /root/owner; touch /tmp/go; grep -x "+child.ID+" /etc/hostname; ip -4 address | grep -F "+child.Address+"/")
	wantExit(t, l.T, 3, "", "process", "wait", child.ID, process)
	l.want("the child's log", l.Run("process", "logs", child.ID, process), "early\n"+child.ID+"\n")
	l.want("the parent's log", l.Run("process", "logs", parent.ID, process), "early\n")
	l.want("the parent's file", l.sh(parent.ID, "cat /root/owner"), "parent")

	l.Park(child.ID)
	resumed := l.fork(child.ID, 1)[0]
	l.answers(resumed.ID, "/count", "4", "")
	l.ParkCold(resumed.ID)
	booted := l.fork(resumed.ID, 1)[0]
	l.answers(booted.ID, "/count", "1", "")
	l.want("the parent's story", l.story(parent.ID), "CREATING RUNNING FORKING RUNNING")
	l.want("the child's story", l.story(child.ID), "CREATING RUNNING PARKING PARKED FORKING PARKED")

	l.remove(parent.ID)
	l.remove(resumed.ID)
	l.answers(child.ID, "/instance", instance)
	l.want("the last one's file", l.sh(booted.ID, "cat /root/owner"), "child")
	l.want("the lineage", l.Run("list", "-q", "--lineage", parent.ID), child.ID+"\n"+booted.ID+"\n")
	l.want("the children", l.Run("list", "-q", "--parent", parent.ID), child.ID+"\n")
}

func TestRequestsDuringAForkAreAnsweredOnceByTheParent(t *testing.T) {
	l := sharedLife(t)
	id := l.app(api.Settings{}).ID
	op, err := l.Client.Fork(t.Context(), id, api.ForkRequest{Count: 2}, "")
	l.Check(err)
	for _, child := range op.Children {
		l.RemoveLater(child.SandboxID)
	}
	for count := 1; op.Status == api.OperationRunning; count++ {
		l.want("the count", l.Send(l.Request(http.MethodPost, id, "/count", nil)).Body, strconv.Itoa(count))
		op, err = l.Client.Operation(t.Context(), op.ID, 10*time.Millisecond)
		l.Check(err)
	}
	for _, child := range l.Done(op, nil).Children {
		if own := l.Done(l.Client.Operation(t.Context(), child.OperationID, 0)); own.SandboxID != child.SandboxID || child.Status != api.OperationSucceeded {
			t.Errorf("the child %+v has the operation %+v", child, own)
		}
	}
}

func TestAForkLeavesOpenSessionsWithTheParent(t *testing.T) {
	l := sharedLife(t)
	parent := l.app(api.Settings{}).ID
	session := startCLI(t, l.T, "exec", parent, "--", "sh", "-c", "echo begun; read word; echo heard $word")
	session.expect("begun")
	child := l.fork(parent, 1)[0].ID
	l.Eventually("the child has ended its copy of the session", func() bool { return !strings.Contains(l.sh(child, "ps"), "read word") })
	session.say("still\n")
	session.expect("heard still")
	session.finish(0)
}

// wantSoundDisk runs e2fsck on the disk of a sandbox that is parked without memory.
func (l lifeRig) wantSoundDisk(ctx context.Context, id string) {
	l.t.Helper()
	// The journal is replayed first, as a mount would.
	const check = `PATH=$PATH:/sbin:/usr/sbin; cp --sparse=always "$0" "$1"; e2fsck -p -E journal_only "$1"; e2fsck -fn "$1"`
	got := testbed.Capture(exec.CommandContext(ctx, "sh", "-c", check, l.disk(id), filepath.Join(l.t.TempDir(), "disk")))
	if got.Code != 0 {
		l.t.Errorf("the file system of %s: %+v", id, got)
	}
}

func TestForksUnderHeavyWritesHaveSoundDisksOfTheirOwn(t *testing.T) {
	l := sharedLife(t)
	parent := l.app(api.Settings{}).ID
	// A file has its sum in its name once it is whole.
	writer := startProcess(l.T, parent, `mkdir /data; cd /data; until [ -e /tmp/stop ]; do
		sum=$(head -c 200000 /dev/urandom | tee part | md5sum); mv part "f${sum%% *}"; ls -t f* | tail -n +20 | xargs rm -f; done`)
	l.Eventually("it has written", func() bool { return l.sh(parent, "ls /data/f* 2>/dev/null | sed -n 3p") != "" })
	children := l.fork(parent, 2)
	l.sh(parent, "touch /root/only-parent")
	l.remove(parent)

	var listings []string
	for _, child := range children {
		l.sh(child.ID, "touch /root/only-"+child.ID+" /tmp/stop")
		wantExit(t, l.T, 0, "", "process", "wait", child.ID, writer)
		listing := l.sh(child.ID, "ls /data")
		l.ParkCold(child.ID)
		l.wantSoundDisk(t.Context(), child.ID)
		l.want("the damaged files", l.sh(child.ID, `cd /data; md5sum f* | awk '"f" $1 != $2'`), "")
		l.want("its files", l.sh(child.ID, "ls /root; ls /data"), "only-"+child.ID+"\n"+listing)
		if slices.Contains(listings, listing) {
			t.Errorf("both children wrote %s", listing)
		}
		listings = append(listings, listing)
	}
}
