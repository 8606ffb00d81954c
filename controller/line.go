package controller

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/rouse-vm/rouse/api"
)

// line has the sandboxes whose callers wait for room to wake them, in the order that they came.
type line struct {
	joined chan struct{}

	mu      sync.Mutex
	waiters []*waiter
}

// waiter is one sandbox's place in the line, which all its callers share.
type waiter struct {
	sandbox *sandbox
	since   time.Time
	done    chan struct{}
	err     error // set before done is closed
}

func newLine() *line { return &line{joined: make(chan struct{}, 1)} }

func (l *line) list() []*waiter {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.waiters)
}

func (l *line) join(sb *sandbox) *waiter {
	l.mu.Lock()
	defer l.mu.Unlock()
	if at := slices.IndexFunc(l.waiters, func(w *waiter) bool { return w.sandbox == sb }); at >= 0 {
		return l.waiters[at]
	}
	w := &waiter{sandbox: sb, since: time.Now(), done: make(chan struct{})}
	l.waiters = append(l.waiters, w)
	select {
	case l.joined <- struct{}{}:
	default:
	}
	return w
}

// dismiss has a waiter's callers look again, or with an error refuses them.
func (l *line) dismiss(w *waiter, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.waiters = slices.DeleteFunc(l.waiters, func(other *waiter) bool { return other == w })
	w.err = err
	close(w.done)
}

// wakeOnRequest starts a wake for held callers, unless one of them already has. If there
// is no room, or others came for it first, it waits in line.
func (c *Controller) wakeOnRequest(ctx context.Context, sb *sandbox) error {
	if len(c.line.list()) == 0 {
		if err := c.tryWake(sb); !isFull(err) {
			return err
		}
	}
	w := c.line.join(sb)
	select {
	case <-w.done:
		return w.err
	case <-c.serving.Done():
		return errStopping
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func isFull(err error) bool { return api.CodeOf(err) == api.CodeWorkspaceFull }

func (c *Controller) tryWake(sb *sandbox) error {
	sb.mu.Lock()
	defer sb.mu.Unlock()
	if !sb.wantsWakeLocked() {
		return nil
	}
	if err := c.accepting(); err != nil {
		return err
	}
	_, err := c.wakeLocked(sb, "for a request")
	return err
}

// wantsWakeLocked is false if something has changed since its callers looked, which they see when they look again.
func (sb *sandbox) wantsWakeLocked() bool {
	return sb.waiting > 0 && sb.op == nil && sb.run == nil && !sb.rec.gone() && !sb.staleLocked() && !time.Now().Before(sb.retryAt)
}
