//go:build full

package e2e

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/internal/testbed"
)

// startAtRandom starts some operation on a running or parked sandbox.
func (l lifeRig) startAtRandom(random *rand.Rand, id string) api.Operation {
	ctx, flip := l.t.Context(), random.IntN(2) == 0
	var op api.Operation
	var err error
	switch snapshots := l.snapshots(id); random.IntN(7) {
	case 0:
		op, err = l.Client.Fork(ctx, id, api.ForkRequest{}, "")
	case 1:
		op, err = l.Client.Snapshot(ctx, id, api.SnapshotRequest{Name: fmt.Sprint(random.Uint64()), WithMemory: flip}, "")
	case 2:
		op, err = l.Client.Upgrade(ctx, id, api.UpgradeRequest{Image: testbed.AppImage, Keep: []string{"/root"}}, "")
	case 3:
		if len(snapshots) > 0 {
			op, err = l.Client.Restore(ctx, snapshots[random.IntN(len(snapshots))].ID, api.RestoreRequest{WithMemory: flip}, "")
			break
		}
		fallthrough
	default:
		if l.Sandbox(id).Status == api.StatusParked {
			op, err = l.Client.Wake(ctx, id, api.WakeRequest{}, "")
		} else {
			op, err = l.Client.Park(ctx, id, api.ParkRequest{NoMemory: flip}, "")
		}
	}
	l.Check(err)
	return op
}

func TestKillsAtRandomMomentsLoseNoSyncedWriteAndLeaveNoOrphan(t *testing.T) {
	l := ownLife(t, "--warm-cache", "0")
	random := rand.New(rand.NewPCG(1, 2))
	ids := []string{l.app(api.Settings{}).ID, l.app(api.Settings{}).ID, l.app(api.Settings{}).ID}
	written := ""
	for round := range 30 {
		written += fmt.Sprint(round, "\n")
		for _, id := range ids {
			l.want("the record of "+id, l.sh(id, fmt.Sprint("echo ", round, " >> /root/record; sync; cat /root/record")), strings.TrimSpace(written))
			l.answers(id, "/", "app")
		}
		l.wantOnly(ids...)
		for _, id := range ids {
			if random.IntN(3) == 0 {
				l.Park(id)
			}
		}

		var started []api.Operation
		for _, id := range ids {
			started = append(started, l.startAtRandom(random, id))
		}
		// Most operations are short, and a few are long.
		time.Sleep(time.Duration(random.ExpFloat64() * float64(200*time.Millisecond)))
		l.Kill()
		l.Check(l.Restart(t.Context()))
		for _, op := range started {
			op, err := l.Client.Operation(t.Context(), op.ID, 0)
			if err != nil || op.Status == api.OperationRunning {
				t.Fatalf("the operation is %+v, %v", op, err)
			}
			t.Logf("round %d: the %s of %s %s, and it is %s", round, op.Kind, op.SandboxID, op.Status, l.Sandbox(op.SandboxID).Status)
		}
		for id := range strings.FieldsSeq(l.Run("list", "-q")) {
			box := l.Sandbox(id)
			if box.ParentID == "" && box.Status == api.StatusFailed {
				t.Errorf("a kill of the server alone failed %s: %s", id, box.Reason)
			}
			if box.ParentID != "" {
				if box.Status != api.StatusFailed {
					l.answers(id, "/hostname", id)
				}
				l.remove(id)
			}
		}
	}
}
