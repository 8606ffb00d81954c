package process

import (
	"context"
	"errors"
	"os"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/rouse-vm/rouse/guest/protocol"
)

// killTime is how long killed processes may take to go, and their output to be recorded.
const killTime = 10 * time.Second

// stopAll lets the main command take its own children down before it turns to
// those that are left. No process is asked twice, since many take that as an order to hurry.
func (m *Manager) stopAll(ctx context.Context, request protocol.StopAll) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.stopping++
	defer func() { m.stopping-- }()
	grace, cancel := context.WithTimeout(ctx, request.Grace)
	defer cancel()

	main := m.stopMain()
	asked := map[int]bool{}
	for _, c := range m.children {
		if c != main {
			m.dismiss(c)
			asked[c.pid] = true
		}
	}
	if m.await(grace, func() bool { return main == nil || m.children[main.pid] != main }) {
		m.signalStrays(asked)
		m.await(grace, func() bool { return !m.reap() })
	}

	if m.reap() {
		for _, c := range m.children {
			m.signalGroup(c, syscall.SIGKILL)
		}
		if m.ownsMachine() {
			_ = os.WriteFile(m.config.Cgroup+"/cgroup.kill", []byte("1"), 0)
		}
	}
	dying, cancel := context.WithTimeout(ctx, killTime)
	defer cancel()
	if !m.await(dying, m.allEnded) {
		return errors.New("some processes did not end, even after SIGKILL")
	}
	return nil
}

// stopMain returns the run that it signalled, or nil. The caller holds mu.
func (m *Manager) stopMain() *child {
	j := m.jobs[protocol.MainID]
	if j == nil {
		return nil
	}
	if j.restart != nil {
		j.restart.Stop()
		j.restart = nil
		m.setPhase(j, protocol.PhaseExited)
	}
	if m.children[j.run.pid] != j.run {
		return nil
	}
	// A shell that dies of the signal leaves the real server behind, which is due its grace.
	j.run.sweep = sweepNever
	_ = syscall.Kill(j.run.pid, m.stopSignal)
	return j.run
}

// signalStrays sends SIGTERM to every process whose group has not been asked to end.
func (m *Manager) signalStrays(asked map[int]bool) {
	if !m.ownsMachine() {
		return
	}
	members, _ := os.ReadFile(m.config.Cgroup + "/cgroup.procs")
	for member := range strings.FieldsSeq(string(members)) {
		if pid, err := strconv.Atoi(member); err == nil && pid > 1 {
			if group, err := syscall.Getpgid(pid); err == nil && !asked[group] {
				_ = syscall.Kill(pid, syscall.SIGTERM)
			}
		}
	}
}

func (m *Manager) allEnded() bool {
	for _, j := range m.jobs {
		if j.state.Phase != protocol.PhaseExited {
			return false
		}
	}
	return !m.reap()
}
