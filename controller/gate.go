package controller

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/guest"
)

// drainLimit is how long a park, a fork or a memory snapshot waits for work in flight.
const drainLimit = 5 * time.Second

// run is a guest that serves. Work is counted by run, so a caller that outlives
// one cannot keep the next awake.
type run struct {
	instance Instance
	since    time.Time

	// Guarded by sandbox.mu.
	guest      *guest.Client
	inFlight   int
	lastActive time.Time
	// sparedUntil keeps it from being parked to make room.
	sparedUntil time.Time
}

// attachLocked makes an instance the sandbox's run. Its gate stays closed.
func (sb *sandbox) attachLocked(instance Instance) *run {
	now := time.Now()
	sb.run = &run{instance: instance, since: now, lastActive: now}
	sb.rec.Up, sb.rec.HasMemory = true, false
	sb.armLocked()
	return sb.run
}

func (sb *sandbox) detachLocked() {
	if sb.run != nil {
		sb.deadlines.Disarm(sb.id)
		sb.network.Park(sb.id)
	}
	sb.run, sb.open, sb.rec.Up = nil, false, false
}

// openLocked admits requests, if there is a run.
func (sb *sandbox) openLocked() {
	if r := sb.run; r != nil && !sb.rec.Removing {
		// A park that failed leaves a new channel.
		if g := r.instance.Guest(); g != r.guest {
			r.guest = g
			sb.journal.Follow(sb.id, g)
		}
		sb.open = true
	}
	sb.announceLocked()
}

// lose fails a sandbox whose run has ended without a park or a stop.
func (sb *sandbox) lose(r *run, reason string) {
	sb.endProcesses()
	sb.mu.Lock()
	defer sb.mu.Unlock()
	if sb.run == r {
		sb.failLocked(reason)
	}
}

// endProcesses tells the journal that the guest's memory is gone.
func (sb *sandbox) endProcesses() {
	if err := sb.journal.Ended(sb.id); err != nil {
		sb.log.Warn("cannot update a sandbox's list of processes", "sandbox", sb.id, "error", err)
	}
}

// drain waits, for at most drainLimit, until a run behind a closed gate has no work in flight.
func (sb *sandbox) drain(ctx context.Context, r *run) {
	ctx, cancel := context.WithTimeout(ctx, drainLimit)
	defer cancel()
	_ = sb.await(ctx, func() bool { return r.inFlight == 0 || sb.run != r })
	sb.mu.Unlock()
}

// await waits until ready, which it calls under mu, is true. It always returns with mu held.
func (sb *sandbox) await(ctx context.Context, ready func() bool) error {
	sb.mu.Lock()
	for !ready() {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		changed := sb.watchLocked()
		sb.mu.Unlock()
		select {
		case <-changed:
		case <-ctx.Done():
		}
		sb.mu.Lock()
	}
	return nil
}

// leaseLocked admits one caller, or returns nil. A guest whose channel has ended
// admits none: it is about to be found dead, and the caller can wake the next.
func (sb *sandbox) leaseLocked() *Lease {
	if !sb.open {
		return nil
	}
	select {
	case <-sb.run.guest.Done():
		return nil
	default:
	}
	sb.run.inFlight++
	return &Lease{sandbox: sb, run: sb.run, guest: sb.run.guest}
}

// Lease is work in flight in a running sandbox. Until Release it holds off the idle park.
type Lease struct {
	sandbox  *sandbox
	run      *run
	guest    *guest.Client
	woke     api.Depth
	waited   time.Duration
	released atomic.Bool
}

// Guest is the channel to the sandbox's agent.
func (l *Lease) Guest() *guest.Client { return l.guest }

// SandboxID is the ID of the sandbox, by whichever name it was asked for.
func (l *Lease) SandboxID() string { return l.sandbox.id }

// Woke is the wake that the caller was held for, and for how long. The depth is empty if there was none.
func (l *Lease) Woke() (api.Depth, time.Duration) { return l.woke, l.waited }

// Recalled reports whether the gate has closed since, and would hold the caller until it opens again.
func (l *Lease) Recalled() bool {
	sb := l.sandbox
	sb.mu.Lock()
	defer sb.mu.Unlock()
	return !sb.open && sb.serving.Err() == nil
}

// Release ends the work, and moves the idle deadline. It may be repeated.
func (l *Lease) Release() {
	if l.released.Swap(true) {
		return
	}
	sb, r := l.sandbox, l.run
	sb.mu.Lock()
	defer sb.mu.Unlock()
	if r.inFlight--; r.inFlight > 0 || sb.run != r {
		return
	}
	r.lastActive = time.Now()
	if idle := sb.rec.idleTTL(); idle > 0 {
		sb.deadlines.Touch(sb.id, idle)
	}
	if !sb.open {
		sb.announceLocked()
	}
}
