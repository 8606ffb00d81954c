package controller

import (
	"context"
	"time"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/guest"
)

// The limits on holding callers.
const (
	maxHeldBySandbox = 4096
	maxHeld          = 16384
	holdLimit        = 2 * time.Minute
	// maxBackOffHold is the longest back-off that a caller waits out, and is not refused for.
	maxBackOffHold = 4 * time.Second
)

// Peek returns a sandbox's ID, and its guest if that is serving. It wakes nothing
// and is not activity, so the guest can be parked at any time.
func (c *Controller) Peek(ref string) (id string, g *guest.Client, err error) {
	sb, err := c.sandboxes.lockLive(ref)
	if err != nil {
		return "", nil, err
	}
	defer sb.mu.Unlock()
	if sb.open {
		g = sb.run.guest
	}
	return sb.id, g, nil
}

// Admit holds the caller until a sandbox serves. With wake it wakes one that is
// parked or has failed. For a running sandbox it touches only memory.
func (c *Controller) Admit(ctx context.Context, ref string, wake bool) (*Lease, error) {
	sb, err := c.sandboxes.find(ref)
	if err != nil {
		return nil, err
	}
	sb.mu.Lock()
	if lease := sb.leaseLocked(); lease != nil {
		sb.mu.Unlock()
		return lease, nil
	}
	h := hold{sb: sb, wake: wake, since: time.Now(), wakes: sb.wakes, failedWakes: sb.failedWakes}
	sb.waiting++
	tooMany := c.held.Add(1) > maxHeld || sb.waiting > maxHeldBySandbox
	sb.mu.Unlock()
	defer h.end()
	if tooMany {
		return nil, api.Errorf(api.CodeTooManyHeld, "too many requests are waiting: at most %d may for one sandbox, and %d for all", maxHeldBySandbox, maxHeld)
	}
	ctx, cancel := context.WithTimeout(ctx, holdLimit)
	defer cancel()
	lease, err := c.await(ctx, &h)
	if err != nil && time.Since(h.since) >= holdLimit {
		err = api.Errorf(api.CodeTimeout, "sandbox %s did not become ready within %s", ref, api.Duration(holdLimit))
	}
	return lease, err
}

// hold is one waiting caller.
type hold struct {
	sb    *sandbox
	wake  bool
	since time.Time
	// wakes and failedWakes are the sandbox's when the caller came.
	wakes, failedWakes int
}

func (h *hold) end() {
	h.sb.mu.Lock()
	defer h.sb.mu.Unlock()
	h.sb.waiting--
	h.sb.held.Add(-1)
}

func (c *Controller) await(ctx context.Context, h *hold) (*Lease, error) {
	for {
		lease, pause, err := h.look()
		if lease != nil || err != nil {
			return lease, err
		}
		if pause.changed == nil {
			if err := c.wakeOnRequest(ctx, h.sb); err != nil {
				return nil, err
			}
			continue
		}
		select {
		case <-pause.changed:
		case <-pause.over:
		case <-c.serving.Done():
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}

// pause is what a held caller waits for next. The zero value says to start a wake.
type pause struct {
	changed <-chan struct{}
	over    <-chan time.Time
}

// look admits a held caller, refuses it, or says what it must wait for.
func (h *hold) look() (*Lease, pause, error) {
	sb := h.sb
	sb.mu.Lock()
	defer sb.mu.Unlock()
	if lease := sb.leaseLocked(); lease != nil {
		if sb.wakes != h.wakes {
			lease.woke, lease.waited = sb.rec.LastWake, time.Since(h.since)
		}
		return lease, pause{}, nil
	}
	var err error
	switch backOff := time.Until(sb.retryAt); {
	case sb.rec.gone():
		err = errRemoved(&sb.rec)
	case sb.serving.Err() != nil:
		err = errStopping
	case sb.failedWakes != h.failedWakes:
		// The cause can name the host's files, and the caller may be anyone.
		err = api.Errorf(api.CodeBootFailed, "sandbox %s could not be woken: `rouse events %[1]s` says why", sb.rec.ref())
	case sb.op != nil || sb.run != nil:
		return nil, pause{changed: sb.watchLocked()}, nil
	case !h.wake:
		err = api.Errorf(api.CodeParked, "sandbox %s is %s, and this port does not wake it", sb.rec.ref(), sb.rec.Status)
	case sb.staleLocked():
		err = errStale(&sb.rec)
	case backOff > maxBackOffHold:
		err = api.Errorf(api.CodeUnavailable, "sandbox %s keeps failing, and will not be tried again for %s: `rouse events %[1]s` says why",
			sb.rec.ref(), backOff.Round(time.Second))
	case backOff > 0:
		return nil, pause{changed: sb.watchLocked(), over: time.After(backOff)}, nil
	}
	return nil, pause{}, err
}
