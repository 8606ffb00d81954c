// Package process is the part of the agent that runs things: the main command,
// execs and background processes. As PID 1 it also reaps every orphan.
//
// Each child leads a session and process group of its own, and signals go to the
// group. Nothing here runs, or has a timer set, while the sandbox is idle.
package process

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"sync"
	"syscall"

	"github.com/rouse-vm/rouse/guest/agent/account"
	"github.com/rouse-vm/rouse/guest/protocol"
)

// Config says where a Manager works.
type Config struct {
	// Cgroup is the cgroup v2 folder that every child starts in. Without one the
	// Manager shares its machine: it minds only its own children, and mounts nothing.
	Cgroup string
	// SecretsDir is where secrets appear as files.
	SecretsDir string
}

// Manager runs a sandbox's processes.
type Manager struct {
	config Config

	// mu guards the rest, and the state of every child and job. It is held from a
	// fork until the child is listed, and across a wait, so a listed PID is ours.
	mu      sync.Mutex
	changed chan struct{} // if not nil, closed at the next change

	boot     uint64 // zero until the first call
	cgroup   int
	sigchld  chan os.Signal
	frozen   bool
	stopping int // how many StopAll calls are under way

	command    protocol.Command
	owner      account.User
	stopSignal syscall.Signal
	secrets    []protocol.Secret
	mounted    bool

	children map[int]*child    // not yet reaped, by PID
	execs    map[string]*child // by ID
	jobs     map[string]*job   // by ID
	news     urgency           // of what the host has not pulled
}

// New returns a Manager, which holds nothing of one sandbox until its first call.
func New(config Config) *Manager {
	m := &Manager{config: config, children: map[int]*child{}, execs: map[string]*child{}, jobs: map[string]*job{}}
	if m.ownsMachine() {
		calmMonitor()
	}
	return m
}

// Register adds the calls about processes to server.
func (m *Manager) Register(server *protocol.Server) {
	handle(server, protocol.CallSetSecrets, m.setSecrets)
	handle(server, protocol.CallStart, m.start)
	handle(server, protocol.CallStopAll, m.stopAll)
	handle(server, protocol.CallSignal, m.signal)
	handle(server, protocol.CallResize, m.resize)
	handle(server, protocol.CallAwaitNews, m.awaitNews)
	protocol.Handle(server, protocol.CallSpawn, m.spawn)
	protocol.Handle(server, protocol.CallWait, m.wait)
	protocol.HandleStream(server, protocol.CallExec, m.exec)
	protocol.HandleStream(server, protocol.CallAttach, m.attach)
	protocol.HandleStream(server, protocol.CallPull, m.pull)
}

func handle[Req any](server *protocol.Server, call protocol.Call, do func(context.Context, Req) error) {
	protocol.Handle(server, call, func(ctx context.Context, request Req) (protocol.None, error) {
		return protocol.None{}, do(ctx, request)
	})
}

// DefaultOwner is the user and group of the main command, or root before Start.
func (m *Manager) DefaultOwner() (uid, gid int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.owner.UID, m.owner.GID
}

// SetFrozen calls change, which must freeze or thaw the cgroup, and starts no
// process while that is frozen. A child forked into a frozen cgroup stops before
// its exec, and holds up the agent's only thread of Go, which alone could thaw it.
func (m *Manager) SetFrozen(frozen bool, change func() error) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if err := change(); err != nil {
		return err
	}
	m.frozen = frozen
	m.announce()
	return nil
}

// Close kills the processes of a Manager that shares its machine, and ends its goroutines.
func (m *Manager) Close() error {
	err := m.stopAll(context.Background(), protocol.StopAll{})
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.sigchld != nil {
		signal.Stop(m.sigchld)
		close(m.sigchld)
		m.sigchld = nil
	}
	m.stopping++
	return err
}

func (m *Manager) ownsMachine() bool { return m.config.Cgroup != "" }

// admit waits until a process may be started. The caller holds mu.
func (m *Manager) admit(ctx context.Context) error {
	if !m.await(ctx, func() bool { return !m.frozen }) {
		return ctx.Err()
	}
	if m.stopping > 0 {
		return errors.New("the sandbox is stopping")
	}
	if m.boot != 0 {
		return nil
	}
	if m.ownsMachine() {
		cgroup, err := syscall.Open(m.config.Cgroup, syscall.O_DIRECTORY|syscall.O_CLOEXEC, 0)
		if err != nil {
			return fmt.Errorf("open %s: %w", m.config.Cgroup, err)
		}
		m.cgroup = cgroup
		// Children inherit these. The kernel's own limit suits no server.
		syscall.Umask(0o022)
		_ = syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: 1 << 16, Max: 1 << 20})
	}
	var boot [8]byte
	_, _ = rand.Read(boot[:])
	m.boot = binary.LittleEndian.Uint64(boot[:]) | 1
	m.sigchld = make(chan os.Signal, 1)
	signal.Notify(m.sigchld, syscall.SIGCHLD)
	go m.reapOn(m.sigchld)
	return nil
}

// announce wakes all who await. The caller holds mu.
func (m *Manager) announce() {
	if m.changed != nil {
		close(m.changed)
		m.changed = nil
	}
}

// await releases mu until ready holds, and reports false if ctx ends first.
func (m *Manager) await(ctx context.Context, ready func() bool) bool {
	for !ready() {
		if ctx.Err() != nil {
			return false
		}
		if m.changed == nil {
			m.changed = make(chan struct{})
		}
		changed := m.changed
		m.mu.Unlock()
		select {
		case <-changed:
		case <-ctx.Done():
		}
		m.mu.Lock()
	}
	return true
}

func refuse(fault protocol.Fault, format string, args ...any) *protocol.Error {
	return &protocol.Error{Fault: fault, Message: fmt.Sprintf(format, args...)}
}
