// Package network keeps the egress daemon in step with the controller.
//
// The controller states what should be so, and never waits unless it asks to. One
// goroutine tells the daemon, in order, and tells it everything again whenever it has
// restarted. A NIC is attached only after its policy, and carries nothing until then.
package network

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/egress/control"
)

const (
	// attachWait is the most that a start waits for the daemon. After one such wait, no
	// start waits until the daemon answers again.
	attachWait = 200 * time.Millisecond
	// hangLimit is how long a daemon may take to answer before it counts as hung.
	hangLimit = 10 * time.Second
	// settleLimit leaves time for a hung daemon to be replaced.
	settleLimit = hangLimit + 5*time.Second
)

// Daemon says where the egress daemon is. The zero value says that there is none.
type Daemon struct {
	Socket string
	// Replace, if not nil, kills a daemon that has hung, so that another is started.
	Replace func()
}

// Link is the controller's side of the egress daemon. It is safe for concurrent use,
// and its methods that take no context do not block.
type Link struct {
	daemon Daemon
	log    *slog.Logger
	work   chan struct{}
	stop   func()
	hangUp func(context.Context)
	// fresh says that the latest session found no guest attached.
	fresh atomic.Bool
	// missingSince is since when the daemon's socket has not been there. It belongs to run.
	missingSince time.Time

	mu      sync.Mutex
	entries map[string]*entry
	queue   []*job
	// unattached has the running guests whose NICs the daemon may not have.
	unattached map[string]*entry
	// client is nil unless the daemon has been told everything that is not in queue.
	client *control.Client
	late   bool
}

// entry is what should be so of one sandbox. It keeps its NIC through a park, since a
// VMM that is kept warm is then attached to a new daemon before it is woken.
type entry struct {
	control.Sandbox
	running bool
	// last is its newest job.
	last *job
}

// step is a set of calls, which a job makes in this order.
type step uint8

const (
	put step = 1 << iota
	park
	attach
	remove
)

// job gathers one sandbox's steps until it is started, so the queue is bounded.
type job struct {
	entry   *entry
	steps   step
	started bool
	done    chan struct{}
	err     error // set before done is closed
}

// NewLink returns a link that only takes notes until Start.
func NewLink(daemon Daemon, log *slog.Logger) *Link {
	return &Link{daemon: daemon, log: log, work: make(chan struct{}, 1), stop: func() {}, entries: map[string]*entry{}, unattached: map[string]*entry{}}
}

// Status says whether guests have a way out.
func (l *Link) Status() api.EgressStatus {
	switch {
	case l.daemon.Socket == "":
		return api.EgressOff
	case l.session() == nil:
		return api.EgressDown
	}
	return api.EgressUp
}

func (l *Link) session() *control.Client {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.client
}

// Put adds or changes a sandbox. It leaves its NIC as it is.
func (l *Link) Put(sandbox control.Sandbox) {
	if l.daemon.Socket == "" {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	e := l.entries[sandbox.ID]
	if e == nil {
		e = &entry{}
		l.entries[sandbox.ID] = e
	}
	sandbox.NIC = e.NIC
	e.Sandbox = sandbox
	l.queueLocked(e, put)
}

// Park ends the connections of a sandbox whose guest has stopped.
func (l *Link) Park(id string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if e := l.entries[id]; e != nil {
		l.queueLocked(e, park)
		e.running = false
		delete(l.unattached, id)
	}
}

// Remove forgets a sandbox.
func (l *Link) Remove(id string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if e := l.entries[id]; e != nil {
		l.queueLocked(e, remove)
		delete(l.entries, id)
		delete(l.unattached, id)
	}
}

// Attach connects a guest that is about to be thawed, so that its first packet is not
// lost. A warm VMM is still connected, and so costs no round trip. It never fails: if
// the daemon is down or late the guest starts cut off, and is connected later.
func (l *Link) Attach(ctx context.Context, id, nic string, warm bool) {
	l.mu.Lock()
	e := l.entries[id]
	if e == nil || nic == "" {
		l.mu.Unlock()
		return
	}
	awaited, connected := e.last, warm && e.NIC == nic
	e.NIC, e.running = nic, true
	if j := l.queueLocked(e, attach); !connected {
		awaited = j
	}
	worthWaiting := l.client != nil && !l.late
	l.mu.Unlock()
	if !worthWaiting {
		return
	}
	select {
	case <-awaited.done:
	case <-ctx.Done():
	case <-time.After(attachWait):
		l.mu.Lock()
		defer l.mu.Unlock()
		l.late = len(l.queue) > 0
	}
}

// Settle waits until no daemon goes by an older state of a sandbox: its connections
// that are no longer allowed are then closed.
func (l *Link) Settle(ctx context.Context, id string) error {
	l.mu.Lock()
	var last *job
	if e := l.entries[id]; e != nil {
		last = e.last
	}
	l.mu.Unlock()
	if last == nil {
		return nil
	}
	select {
	case <-last.done:
		return last.err
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(settleLimit):
		return api.Errorf(api.CodeUnavailable, "the change is stored, but the egress daemon does not answer, "+
			"so connections that it forbids may still be open: restart rouse-egress")
	}
}

func (l *Link) queueLocked(e *entry, s step) *job {
	if e.last == nil || e.last.started {
		e.last = &job{entry: e, done: make(chan struct{})}
		l.queue = append(l.queue, e.last)
	}
	e.last.steps |= s
	select {
	case l.work <- struct{}{}:
	default:
	}
	return e.last
}
