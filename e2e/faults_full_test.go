//go:build full

package e2e

import (
	"context"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/internal/testbed"
)

// preparedWork needs so long a preparation that the quick test leaves it out.
var preparedWork = []work{
	{name: "roll back", reboots: true, prepare: func(s stage) call {
		s.Done(s.Client.Upgrade(s.t.Context(), s.subject, api.UpgradeRequest{Image: testbed.AppImage, Keep: []string{"/root"}}, ""))
		return func(ctx context.Context, key string) (api.Operation, error) {
			return s.Client.Upgrade(ctx, s.subject, api.UpgradeRequest{Rollback: true}, key)
		}
	}},
	{name: "import a snapshot", cached: true, prepare: func(s stage) call {
		archive := s.Run("snapshot", "export", s.snapshot(s.subject, "source", false).ID)
		// It takes no key, so a repeated call makes a second sandbox.
		return func(ctx context.Context, _ string) (api.Operation, error) {
			return s.Client.ImportSnapshot(ctx, strings.NewReader(archive), api.ImportRequest{Trust: true})
		}
	}},
}

func TestACrashOfEachPartAtEveryStepOfEveryOperation(t *testing.T) {
	t.Parallel()
	for name, args := range map[string][]string{"cache": nil, "no cache": {"--warm-cache", "0"}} {
		t.Run(name, func(t *testing.T) {
			s := newStage(ownLife(t, args...))
			for _, w := range slices.Concat(everyWork, preparedWork) {
				for _, f := range crashes {
					if w.cached == (args == nil) {
						s.step(w.name+"/"+f.name, func(s stage) { s.t.Logf("%d crashes", s.atEveryStep(w, f)) })
					}
				}
			}
			s.Check(s.Audit(t.Context()))
		})
	}
}

func TestAFullDiskAtEveryStepThatTakesSpace(t *testing.T) {
	fileSystem := "tmpfs"
	if os.Geteuid() == 0 {
		fileSystem = "ext4"
	}
	s := onSmallDisk(t, fileSystem)
	for _, w := range storingWork() {
		s.step(w.name, func(s stage) { s.t.Logf("%d times", s.atEveryStep(w, fullDisk)) })
	}
	s.step("a guest that fills it", stage.checkOverdraft)
	s.step("with not a byte left", stage.checkFullDisk)
}

func TestAGuestThatMisbehavesIsParkedAndHurtsNoNeighbour(t *testing.T) {
	s := newStage(ownLife(t))
	// Its adoption takes a minute to fail, which the other steps fill.
	hung := s.app(api.Settings{}).ID
	freezeKernel(s, hung)
	s.Kill()
	s.Check(s.Restart(t.Context()))
	if box := s.Sandbox(hung); box.OperationID == "" {
		t.Errorf("the start has waited for a hung guest: %+v", box)
	}
	s.step("a frozen kernel", func(s stage) { s.outlast(freezeKernel, &api.ParkRequest{}) })
	s.step("a frozen kernel, without memory", func(s stage) { s.outlast(freezeKernel, &api.ParkRequest{NoMemory: true}) })
	s.step("a fork bomb", func(s stage) { s.outlast(forkBomb, &api.ParkRequest{}) })
	s.step("a fork bomb, removed", func(s stage) { s.outlast(forkBomb, nil) })
	s.AwaitStatus(hung, api.StatusFailed)
	s.answers(hung, "/count", "1", api.DepthCold)
	s.checkAftermath(api.Operation{}, false, false)
}
