package e2e

import (
	"context"
	"io/fs"
	"net/http"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/internal/testbed"
)

// misdeed makes a running sandbox misbehave, and returns once it does.
type misdeed func(s stage, id string)

// responds reports whether a sandbox answers a request within a second.
func (s stage) responds(id string) bool {
	ctx, cancel := context.WithTimeout(s.t.Context(), time.Second)
	defer cancel()
	reply, err := s.Do(s.Request(http.MethodGet, id, "/", nil).WithContext(ctx))
	return err == nil && reply.Status == http.StatusOK
}

func (s stage) background(id, script string) {
	s.t.Helper()
	s.Run("process", "start", id, "--", "sh", "-c", script)
}

func freezeKernel(s stage, id string) {
	script := "echo 0 > /proc/sys/kernel/panic; echo c > /proc/sysrq-trigger"
	if s.Sandbox(id).Runtime != "microvm" {
		// The nearest that a guest of gVisor can come is to freeze its agent.
		script = "cd /sys/fs/cgroup; mkdir ice; echo 1 > ice/cgroup.procs; echo 1 > ice/cgroup.freeze"
	}
	s.background(id, "sleep 0.5; "+script)
	silences := 0
	s.Eventually("it has frozen", func() bool {
		if silences++; s.responds(id) {
			silences = 0
		}
		return silences == 3
	})
}

func forkBomb(s stage, id string) {
	s.background(id, "sleep 0.5; echo 'while :; do sh /bomb & sleep 600 & done' > /bomb; sh /bomb")
	s.Eventually("it has run out", func() bool { return s.Sandbox(id).Status == api.StatusFailed || !s.responds(id) })
}

func floodLogs(s stage, id string) {
	for range 3 {
		s.background(id, "yes")
	}
	stored := func() (size int64) {
		_ = filepath.WalkDir(filepath.Join(s.Data, "controller", "journal", id), func(_ string, entry fs.DirEntry, _ error) error {
			if info, err := entry.Info(); err == nil {
				size += info.Size()
			}
			return nil
		})
		return size
	}
	s.Eventually("its logs have come", func() bool { return stored() > 1<<20 })
	s.sh(id, "sleep 1")
	if size := stored(); size > 8<<20 {
		s.t.Errorf("its logs take %d bytes", size)
	}
}

func garbleChannel(s stage, id string) {
	reply := s.Send(s.Request(http.MethodGet, id, "/garble", nil))
	if reply.Status == http.StatusOK {
		s.t.Fatalf("its channel is whole: %s", reply.Body)
	}
	if box := s.AwaitStatus(id, api.StatusFailed); !strings.Contains(box.Reason, "broke its channel") {
		s.t.Errorf("it has failed since %s", box.Reason)
	}
}

// stopVMM is a fault of the host's, and not of the guest's.
func stopVMM(s stage, id string) {
	for _, pid := range s.VMMs() {
		if testbed.StateOf(pid) == id {
			s.Check(syscall.Kill(pid, syscall.SIGSTOP))
			return
		}
	}
	s.t.Fatal("it has no VMM")
}

// outlast has a new sandbox misbehave, and then parks it, if told how, and removes it.
// All the while the bystander must answer.
func (s stage) outlast(misbehave misdeed, park *api.ParkRequest) {
	s.t.Helper()
	id := s.app(api.Settings{}).ID
	ctx, stop := context.WithCancel(s.t.Context())
	var caller sync.WaitGroup
	defer caller.Wait()
	defer stop()
	caller.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(100 * time.Millisecond) {
			if reply, err := s.Do(s.Request(http.MethodPost, s.bystander, "/instance", nil)); err != nil || reply.Body != s.bystanderMemory {
				s.t.Errorf("its neighbour gave %+v, %v", reply, err)
			}
		}
	})
	misbehave(s, id)
	if park != nil {
		start := time.Now()
		_, err := s.Await(s.Client.Park(ctx, id, *park, ""))
		box := s.Sandbox(id)
		s.t.Logf("after %s it is %s %s", time.Since(start).Round(time.Second), box.Status, box.Reason)
		// It may have brought itself down first.
		if box.Status != api.StatusParked && (err == nil || box.Status != api.StatusFailed) {
			s.t.Fatalf("it is %s after %v", box.Status, err)
		}
	}
	s.remove(id)
	s.wantNoFiles(id)
}

func TestAGuestThatMisbehavesIsRemovedAndHurtsNoNeighbour(t *testing.T) {
	s := newStage(ownLife(t))
	s.step("a frozen kernel", func(s stage) { s.outlast(freezeKernel, nil) })
	s.step("a stopped VMM", func(s stage) { s.outlast(stopVMM, nil) })
	s.step("a flood of logs", func(s stage) { s.outlast(floodLogs, &api.ParkRequest{}) })
	s.step("garbage on the channel", func(s stage) { s.outlast(garbleChannel, nil) })
	s.checkAftermath(api.Operation{}, false, false)
}
