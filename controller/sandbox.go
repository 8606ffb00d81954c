package controller

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/controller/store"
)

// After a failure, requests wake a sandbox again at once. After more in a row they
// wait, twice as long each time. A run that lasts steadyTime starts that over.
const (
	firstBackOff = time.Second
	lastBackOff  = 30 * time.Second
	steadyTime   = time.Minute
)

// sandbox is one sandbox in memory. Methods that end in Locked need mu.
type sandbox struct {
	*node
	id string

	mu  sync.Mutex
	rec record
	// op is the one operation in flight, or nil.
	op *operation
	// run is its guest, from when that is ready to serve until it ends.
	run *run
	// open says that requests are admitted to run.
	open bool
	// changed, if not nil, is closed when a waiting caller should look again.
	changed chan struct{}
	// waiting counts the callers that are held.
	waiting int
	// wakes and failedWakes only grow, and so tell those callers what they waited for.
	wakes, failedWakes int
	// routed, if not nil, is the Current of its routes, and reroute ends it.
	routed  context.Context
	reroute context.CancelFunc

	failures     int
	retryAt      time.Time
	nextSnapshot time.Time
	// nextImage is the digest that an upgrade is moving to.
	nextImage string
}

func (sb *sandbox) record() record {
	sb.mu.Lock()
	defer sb.mu.Unlock()
	return sb.rec
}

// edit changes the record and queues it.
func (sb *sandbox) edit(change func(*record)) {
	sb.mu.Lock()
	defer sb.mu.Unlock()
	change(&sb.rec)
	sb.saveLocked()
}

func (sb *sandbox) saveLocked() {
	sb.rec.UpdatedAt = time.Now().UTC()
	sb.db.Write(sb.changeLocked())
}

// changeLocked is the write that stores the record. Every change to a record comes by here.
func (sb *sandbox) changeLocked() store.Change {
	if sb.rec.Status != terminated {
		sb.firstExpiry.note(sb.rec.expiresAt())
	}
	return records.Put(sb.id, sb.rec)
}

// tell records an event.
func (sb *sandbox) tell(event api.Event) {
	sb.mu.Lock()
	defer sb.mu.Unlock()
	sb.tellLocked(event)
}

// tellLocked records an event, in one commit with the record as it stands.
func (sb *sandbox) tellLocked(event api.Event) {
	event.SandboxID, event.SandboxName, event.Message = sb.id, sb.rec.Name, plain(event.Message)
	if sb.op != nil {
		event.OperationID = sb.op.id
	}
	sb.history.Record(event, sb.changeLocked())
}

func (sb *sandbox) warn(message string) { sb.tell(api.Event{Kind: api.EventWarning, Message: message}) }

// moveLocked changes the status, if the lifecycle allows it. An operation is
// refused its next step only when its guest has died under it.
func (sb *sandbox) moveLocked(to api.Status, why string) error {
	from := sb.rec.Status
	if !slices.Contains(lifecycle[from].next, to) {
		return api.Errorf(api.CodeWrongStatus, "sandbox %s is %s and cannot become %s: %s", sb.rec.ref(), from, to, sb.rec.Reason)
	}
	sb.rec.Status, sb.rec.UpdatedAt = to, time.Now().UTC()
	sb.tellLocked(api.Event{Kind: api.EventStatus, From: from, Status: to, Message: why})
	return nil
}

// failLocked leaves a sandbox with no guest, no memory image and no reservation.
func (sb *sandbox) failLocked(reason string) {
	sb.rec.Reason, sb.rec.HasMemory, sb.rec.Halting, sb.rec.Removing = plain(reason), false, false, false
	sb.backOffLocked()
	sb.detachLocked()
	sb.ledger.Release(sb.id)
	if sb.moveLocked(failed, reason) == nil {
		sb.log.Warn("a sandbox has failed", "sandbox", sb.id, "name", sb.rec.Name, "reason", sb.rec.Reason)
	}
	sb.db.Hurry()
	sb.announceLocked()
}

func (sb *sandbox) backOffLocked() {
	if sb.run != nil && time.Since(sb.run.since) >= steadyTime {
		sb.failures = 0
	}
	sb.retryAt = time.Now()
	if sb.failures > 0 {
		sb.retryAt = sb.retryAt.Add(min(firstBackOff<<min(sb.failures-1, 8), lastBackOff))
	}
	sb.failures++
}

// mayStartLocked says why an operation cannot start now, if it cannot.
func (sb *sandbox) mayStartLocked(kind api.OperationKind) error {
	switch {
	case sb.op != nil:
		return api.Errorf(api.CodeOperationInFlight, "sandbox %s has a %s in flight: `rouse op wait %s` waits for it", sb.rec.ref(), sb.op.kind, sb.op.id)
	case sb.rec.Status == terminated:
		return errRemoved(&sb.rec)
	case !slices.Contains(lifecycle[sb.rec.Status].takes, kind):
		return api.Errorf(api.CodeWrongStatus, "cannot %s sandbox %s, which is %s: wake it first, or remove it", kind, sb.rec.ref(), sb.rec.Status)
	case kind == api.OperationFork, kind == api.OperationSnapshot, kind == api.OperationUpgrade:
		return cmp.Or(sb.accepting(), sb.space.Check())
	}
	return sb.accepting()
}

// staleLocked reports whether the sandbox has memory that a cold boot would fill
// with other secrets.
func (sb *sandbox) staleLocked() bool {
	return sb.rec.Outdated && (sb.run != nil || sb.rec.HasMemory)
}

// watchLocked returns a channel that is closed at the next announceLocked.
func (sb *sandbox) watchLocked() <-chan struct{} {
	if sb.changed == nil {
		sb.changed = make(chan struct{})
	}
	return sb.changed
}

func (sb *sandbox) announceLocked() {
	if sb.changed != nil {
		close(sb.changed)
		sb.changed = nil
	}
}
