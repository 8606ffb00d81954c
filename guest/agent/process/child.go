package process

import (
	"bytes"
	"context"
	"errors"
	"os"
	"strconv"
	"syscall"
	"time"

	"github.com/rouse-vm/rouse/guest/protocol"
)

// killDelay is how long a process that is being ended has before SIGKILL.
const killDelay = 2 * time.Second

// child is one run of a program.
type child struct {
	pid int
	stdio
	// exited is closed once it is reaped, and exit is set.
	exited chan struct{}

	// Guarded by Manager.mu.
	exit  protocol.Exit
	sweep sweep
	timer *time.Timer // its timeout, and then its SIGKILL
}

// sweep says when a child's exit takes the rest of its group with it.
type sweep byte

const (
	sweepNever sweep = iota
	sweepOnCrash
	sweepAlways
)

// launch starts a process. If merged, its stderr is its stdout. The caller holds
// mu, and has been admitted.
func (m *Manager) launch(process protocol.Process, merged bool) (*child, error) {
	p, err := m.makePlan(process)
	if err != nil {
		return nil, err
	}
	ours, theirs, err := openStdio(p, merged)
	if err != nil {
		return nil, err
	}
	defer theirs.close()
	attr := &syscall.SysProcAttr{Setsid: true, Setctty: p.Terminal != nil, UseCgroupFD: m.ownsMachine(), CgroupFD: m.cgroup}
	if p.become {
		attr.Credential = &syscall.Credential{Uid: uint32(p.user.UID), Gid: uint32(p.user.GID), Groups: p.user.Groups}
	}
	pid, err := withDefaultSlack(func() (int, error) {
		return syscall.ForkExec(p.program, p.Args, &syscall.ProcAttr{Dir: p.WorkDir, Env: p.Env, Files: theirs, Sys: attr})
	})
	if err != nil {
		ours.close()
		return nil, p.explain(err)
	}
	c := &child{pid: pid, stdio: ours, exited: make(chan struct{})}
	m.children[pid] = c
	if p.Timeout > 0 {
		c.timer = time.AfterFunc(p.Timeout, func() { m.end(c, true) })
	}
	return c, nil
}

// end asks a child's group to end, and soon kills it.
func (m *Manager) end(c *child, timedOut bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.children[c.pid] != c || c.sweep == sweepAlways {
		return
	}
	c.sweep, c.exit.TimedOut = sweepAlways, timedOut
	m.dismiss(c)
	if c.timer != nil {
		c.timer.Stop()
	}
	c.timer = time.AfterFunc(killDelay, func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.signalGroup(c, syscall.SIGKILL)
	})
}

// dismiss asks a child that is not yet reaped to end. The caller holds mu.
func (m *Manager) dismiss(c *child) {
	if !c.terminal {
		m.signalGroup(c, syscall.SIGTERM)
		return
	}
	// Interactive shells ignore SIGTERM. Linux passes a shell's end on to the job in its
	// foreground, and gVisor does not.
	if group := foregroundGroup(c.pid); group > 1 && group != c.pid {
		_ = syscall.Kill(-group, syscall.SIGHUP)
	}
	m.signalGroup(c, syscall.SIGHUP)
}

// foregroundGroup is that of a process's terminal, or less than 1.
func foregroundGroup(pid int) (group int) {
	stat, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/stat")
	// It is the sixth field after the name, which may hold anything.
	if fields := bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:]); len(fields) > 5 {
		group, _ = strconv.Atoi(string(fields[5]))
	}
	return group
}

// signalGroup does nothing once the child is reaped, as its PID may be another's. The caller holds mu.
func (m *Manager) signalGroup(c *child, signal syscall.Signal) {
	if m.children[c.pid] == c {
		_ = syscall.Kill(-c.pid, signal)
	}
}

// find returns the latest run of an exec or a job. The caller holds mu.
func (m *Manager) find(id string) (*child, error) {
	if c := m.execs[id]; c != nil {
		return c, nil
	}
	j, err := m.findJob(id)
	if err != nil {
		return nil, err
	}
	return j.run, nil
}

func (m *Manager) signal(_ context.Context, request protocol.Signal) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	c, err := m.find(request.ID)
	if err == nil {
		m.signalGroup(c, syscall.Signal(request.Number))
	}
	return err
}

func (m *Manager) resize(_ context.Context, request protocol.Resize) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	c, err := m.find(request.ID)
	if err != nil {
		return err
	}
	if !c.terminal {
		return refuse(protocol.FaultInvalid, "process %s has no terminal", request.ID)
	}
	return setWindow(c.stdout, request.Window)
}

func (m *Manager) reapOn(sigchld <-chan os.Signal) {
	for range sigchld {
		m.mu.Lock()
		m.reap()
		m.announce()
		m.mu.Unlock()
	}
}

// reap collects the processes that have ended, and reports whether any are left. The caller holds mu.
func (m *Manager) reap() (anyLeft bool) {
	if !m.ownsMachine() {
		for pid := range m.children {
			_, _ = m.reapOne(pid)
		}
		return len(m.children) > 0
	}
	for {
		if pid, err := m.reapOne(-1); pid <= 0 {
			return !errors.Is(err, syscall.ECHILD)
		}
	}
}

func (m *Manager) reapOne(which int) (pid int, err error) {
	var status syscall.WaitStatus
	pid, err = syscall.Wait4(which, &status, syscall.WNOHANG|syscall.WALL, nil)
	c := m.children[pid]
	if c == nil {
		return pid, err
	}
	c.exit.Code = uint8(status.ExitStatus())
	if status.Signaled() {
		c.exit.Code, c.exit.Signal = 128+uint8(status.Signal()), uint8(status.Signal())
	}
	if c.exit.TimedOut {
		c.exit.Code = protocol.ExitTimedOut
	}
	if c.sweep == sweepAlways || c.sweep == sweepOnCrash && c.exit.Code != 0 {
		m.signalGroup(c, syscall.SIGKILL)
	}
	if c.timer != nil {
		c.timer.Stop()
	}
	delete(m.children, pid)
	c.expectEOF()
	close(c.exited)
	return pid, nil
}
