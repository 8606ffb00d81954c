package network

import (
	"context"
	"errors"
	"io/fs"
	"net/rpc"
	"sync"
	"syscall"
	"time"

	"github.com/rouse-vm/rouse/egress/control"
)

const (
	redialPause  = 50 * time.Millisecond
	pingInterval = 2 * time.Second
	// HangUpLimit is the most that one guest can keep a new daemon from the others.
	HangUpLimit = 2 * time.Second
	// firstWait is how long Start waits for the first session.
	firstWait = 2 * time.Second
)

var (
	errHung  = errors.New("no answer in " + hangLimit.String())
	errEnded = errors.New("the egress daemon ended the session")
)

// Start keeps a session with the daemon until Close. Every sandbox must have been Put,
// since the daemon is told to forget all others. hold wakes the peers of guests.
//
// hangUp resets the running guests' connections. It is called before they are attached to a
// daemon that has none of them, since a program that only reads would never learn of the loss.
// Start reports whether guests that have run since before it have lost theirs.
func (l *Link) Start(hold control.Holder, hangUp func(context.Context)) (lost bool) {
	if l.daemon.Socket == "" {
		return false
	}
	l.hangUp = hangUp
	ctx, cancel := context.WithCancel(context.Background())
	tried, done := make(chan struct{}), make(chan struct{})
	l.stop = func() { cancel(); <-done }
	go func() {
		defer close(done)
		l.run(ctx, hold, sync.OnceFunc(func() { close(tried) }))
	}()
	select {
	case <-tried:
	case <-time.After(firstWait):
	}
	return l.fresh.Load()
}

// Close ends the session.
func (l *Link) Close() { l.stop() }

func (l *Link) run(ctx context.Context, hold control.Holder, tried func()) {
	for reported := false; ; {
		client, err := l.connect(ctx, hold)
		tried()
		if err == nil {
			if reported {
				l.log.Info("the egress daemon is back")
			}
			reported, err = false, l.serve(ctx, client)
			l.mu.Lock()
			l.client = nil
			l.mu.Unlock()
			client.Close()
		}
		if ctx.Err() != nil {
			return
		}
		if !reported {
			l.log.Warn("guests have no network until the egress daemon is back", "error", err)
			reported = true
		}
		if errors.Is(err, errHung) && l.daemon.Replace != nil {
			l.daemon.Replace()
		}
		select {
		case <-time.After(redialPause):
		case <-ctx.Done():
			return
		}
	}
}

// connect starts a session, and tells the daemon everything.
func (l *Link) connect(ctx context.Context, hold control.Holder) (*control.Client, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, hangLimit, errHung)
	defer cancel()
	client, err := control.Dial(ctx, l.daemon.Socket, hold)
	if err != nil {
		// A daemon that does not run has no connections, and the next will get all that is queued.
		if l.isDead(err) {
			l.mu.Lock()
			defer l.mu.Unlock()
			l.finishLocked(len(l.queue), nil)
		}
		return nil, err
	}
	l.missingSince = time.Time{}
	stats, err := client.Stats(ctx)
	if err != nil {
		client.Close()
		return nil, err
	}
	if l.fresh.Store(stats.Attached == 0); stats.Attached == 0 {
		limited, cancel := context.WithTimeout(ctx, HangUpLimit)
		l.hangUp(limited)
		cancel()
	}

	l.mu.Lock()
	all, covered := make([]control.Sandbox, 0, len(l.entries)), len(l.queue)
	for _, e := range l.entries {
		// Replace does not say which NICs it could not reach.
		if all = append(all, e.Sandbox); e.running {
			l.unattached[e.ID] = e
		}
	}
	for _, j := range l.queue {
		j.started = true
	}
	l.mu.Unlock()
	if err := client.Replace(ctx, all); isRefusal(err) {
		l.log.Error("the egress daemon refuses some sandboxes, which have no network", "error", err)
	} else if err != nil {
		client.Close()
		return nil, err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.client = client
	l.finishLocked(covered, nil)
	return client, nil
}

// isDead reports whether the failure to dial a daemon shows that none carries traffic.
// One whose socket was deleted does, until it notices.
func (l *Link) isDead(err error) bool {
	if !errors.Is(err, fs.ErrNotExist) {
		l.missingSince = time.Time{}
		return errors.Is(err, syscall.ECONNREFUSED)
	}
	if l.missingSince.IsZero() {
		l.missingSince = time.Now()
	}
	return time.Since(l.missingSince) > control.OrphanTime
}

// attachAgain gives each running guest that may be cut off another try.
func (l *Link) attachAgain() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, e := range l.unattached {
		l.queueLocked(e, attach)
	}
}

// noteAttach records the outcome of an attach, and reports whether that was a first try.
func (l *Link) noteAttach(id string, attached bool) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	_, wasNot := l.unattached[id]
	if e := l.entries[id]; e != nil && e.running && !attached {
		l.unattached[id] = e
	} else {
		delete(l.unattached, id)
	}
	return !wasNot
}

// finishLocked ends the first jobs of the queue.
func (l *Link) finishLocked(count int, err error) {
	for _, j := range l.queue[:count] {
		j.started, j.err = true, err
		close(j.done)
	}
	clear(l.queue[:count])
	l.queue, l.late = l.queue[count:], false
}

// serve works through the queue until the session fails. The job that it failed in stays queued.
func (l *Link) serve(ctx context.Context, client *control.Client) error {
	ping := time.NewTicker(pingInterval)
	defer ping.Stop()
	for {
		if steps, sandbox := l.next(); steps != 0 {
			err := l.tell(ctx, client, steps, sandbox)
			if err != nil && !isRefusal(err) {
				return err
			}
			l.mu.Lock()
			l.finishLocked(1, err)
			l.mu.Unlock()
			continue
		}
		select {
		case <-l.work:
		case <-ping.C:
			if _, err := ask(ctx, l, hangLimit, (*control.Client).Stats); err != nil {
				return err
			}
			l.attachAgain()
		case <-client.Done():
			return errEnded
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// next starts the first job, if there is one.
func (l *Link) next() (step, control.Sandbox) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.queue) == 0 {
		return 0, control.Sandbox{}
	}
	j := l.queue[0]
	j.started = true
	return j.steps, j.entry.Sandbox
}

func (l *Link) tell(ctx context.Context, client *control.Client, steps step, sandbox control.Sandbox) (err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, hangLimit, errHung)
	defer cancel()
	if steps&remove != 0 {
		return client.Remove(ctx, sandbox.ID)
	}
	nic := sandbox.NIC
	if sandbox.NIC = ""; steps&put != 0 {
		if err = client.Put(ctx, sandbox); isRefusal(err) {
			// It must not go on with an older policy.
			l.log.Error("the egress daemon refuses a sandbox, which has no network", "sandbox", sandbox.ID, "error", err)
			if removeErr := client.Remove(ctx, sandbox.ID); removeErr != nil {
				return removeErr
			}
		}
	}
	if err == nil && steps&park != 0 {
		err = client.Park(ctx, sandbox.ID)
	}
	if err == nil && steps&attach != 0 {
		err = client.Attach(ctx, sandbox.ID, nic)
		if isFirst := l.noteAttach(sandbox.ID, err == nil); isRefusal(err) {
			if isFirst {
				l.log.Warn("the egress daemon cannot reach a sandbox's NIC, and will try again", "sandbox", sandbox.ID, "error", err)
			}
			return nil
		}
	}
	return err
}

// isRefusal reports whether an error is the daemon's answer, so that the session is sound.
func isRefusal(err error) bool { return errors.As(err, new(rpc.ServerError)) }
