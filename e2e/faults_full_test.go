//go:build full

package e2e

import (
	"os"
	"testing"

	"github.com/rouse-vm/rouse/api"
)

func TestACrashOfEachPartAtEveryStepOfEveryOperation(t *testing.T) {
	t.Parallel()
	for name, args := range map[string][]string{"cache": nil, "no cache": {"--warm-cache", "0"}} {
		t.Run(name, func(t *testing.T) {
			s := newStage(ownLife(t, args...))
			for _, w := range everyWork {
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
