package ingress

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rouse-vm/rouse/guest"
)

// A request that meets the app's close on a kept connection fails, since it is
// never sent twice. And a kept connection may occupy one of the app's few workers,
// or its only one. So the pool keeps connections warily.
const (
	maxIdle = 256
	// idleLimit is under the keep-alive time of common servers, so we close first.
	idleLimit     = time.Second
	nodeIdleLimit = 30 * time.Second
	// patience is how long new connections may go unanswered before a kept one is
	// closed to make way. It is also how long the first kept connection must stay
	// open to show that the app does not close without saying so.
	patience = 20 * time.Millisecond
)

// peer is the other end of a pool's connections.
type peer struct {
	// connect waits that long for it to listen.
	connect func(ctx context.Context, wait time.Duration) (stream, error)
	// connectAhead, if not nil, does not wait at all.
	connectAhead func() (*guest.Stream, error)
	// portWait and answerWait are how long it has to listen, and to begin an answer.
	portWait, answerWait time.Duration
	// node is set for a roused, which needs none of the wariness.
	node bool
}

// pool holds the connections to one port of one run of a sandbox, or to a node.
type pool struct {
	peer
	idleLimit time.Duration
	dials     chan struct{}
	waiting   atomic.Int32
	h2c       h2cConns

	mu   sync.Mutex
	idle []*conn // oldest first
	// probation is how long a connection must have been idle, and open, before it
	// is used again. One that passes ends it for all.
	probation time.Duration
	// unanswered counts the new connections that the app may not have accepted, and
	// progress is when it last did accept one, or was given room to.
	unanswered int
	progress   time.Time
	alive      time.Time // when the guest last woke, or answered on a new connection
	sweeper    *time.Timer
	sweepAt    time.Time // zero if no sweep is due
}

func newPool(to peer) *pool {
	p := &pool{peer: to, idleLimit: idleLimit, dials: make(chan struct{}, maxDials), probation: patience}
	if to.node {
		p.idleLimit, p.probation = nodeIdleLimit, 0
	}
	p.sweeper = time.AfterFunc(idleLimit, p.sweep)
	return p
}

// take returns a connection, which the caller must release.
func (p *pool) take(ctx context.Context) (*conn, error) {
	if c := p.takeIdle(); c != nil {
		return c, nil
	}
	p.addUnanswered(1)
	var kept *conn
	stream, err := p.dial(ctx, func() bool { kept = p.takeIdle(); return kept != nil })
	if stream == nil {
		p.addUnanswered(-1)
		return kept, err
	}
	return newConn(stream), nil
}

// takeIdle prefers the newest connection, so that spare ones expire.
func (p *pool) takeIdle() *conn {
	p.mu.Lock()
	defer p.mu.Unlock()
	now := time.Now()
	p.prune(now)
	for p.probation == 0 && len(p.idle) > 0 {
		last := len(p.idle) - 1
		c := p.idle[last]
		p.idle = slices.Delete(p.idle, last, last+1)
		if c.usable() {
			return c
		}
		c.close()
	}
	return nil
}

func (p *pool) addUnanswered(n int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.addUnansweredLocked(n, time.Now())
}

func (p *pool) addUnansweredLocked(n int, now time.Time) {
	if p.unanswered == 0 {
		p.progress = now
	}
	p.unanswered += n
	p.scheduleSweep(now)
}

// answered records the first byte of a response.
func (p *pool) answered(c *conn) {
	if c.answered {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	c.answered = true
	p.unanswered--
	p.progress = time.Now()
	p.alive = p.progress
}

// noAnswer records that a connection ended with no response. If it was a kept one,
// the app may be one that closes late and unannounced.
func (p *pool) noAnswer(c *conn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if c.answered && !p.node {
		p.probation = idleLimit
	}
}

// release keeps a connection for another request, or closes it.
func (p *pool) release(c *conn, reusable bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !c.answered {
		p.unanswered--
	}
	if !reusable || len(p.idle) == maxIdle {
		c.close()
		return
	}
	now := time.Now()
	c.idleSince = now
	p.idle = append(p.idle, c)
	p.prune(now)
	p.scheduleSweep(now)
}

func (p *pool) sweep() {
	p.mu.Lock()
	defer p.mu.Unlock()
	now := time.Now()
	p.sweepAt = time.Time{}
	p.prune(now)
	p.scheduleSweep(now)
}

// inTheWay reports whether kept connections may be what new ones wait behind. The
// caller holds mu.
func (p *pool) inTheWay() bool { return p.unanswered > 0 && !p.node }

// prune closes the idle connections that are too old or may be in the way. The
// caller holds mu.
func (p *pool) prune(now time.Time) {
	for len(p.idle) > 0 {
		oldest := p.idle[0]
		age := now.Sub(oldest.idleSince)
		switch {
		case p.probation > 0 && !oldest.usable():
		case p.probation > 0 && age >= p.probation:
			p.probation = 0
			continue
		case age >= p.idleLimit:
		case p.inTheWay() && now.Sub(p.progress) >= patience:
			// One at a time: the app may only be slow, and then this costs little.
			p.progress = now
		default:
			return
		}
		oldest.close()
		p.idle = slices.Delete(p.idle, 0, 1)
	}
}

// scheduleSweep has prune called when it may next have work. The caller holds mu.
func (p *pool) scheduleSweep(now time.Time) {
	if len(p.idle) == 0 {
		return
	}
	at := p.idle[0].idleSince.Add(p.idleLimit)
	if p.inTheWay() {
		at = p.progress.Add(patience)
	}
	if p.sweepAt.IsZero() || at.Before(p.sweepAt) {
		p.sweepAt = at
		p.sweeper.Reset(at.Sub(now))
	}
}
