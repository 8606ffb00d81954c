package ingress

import (
	"time"

	"github.com/rouse-vm/rouse/guest"
)

// A short request can leave together with its dial, which saves the guest a round trip.
// Like one on a kept connection, it then counts as delivered if the guest dies. So that
// is done only within idleLimit of a wake or an answer.

// noteWake records that the guest has just been woken.
func (p *pool) noteWake() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.alive = time.Now()
}

// takeAtOnce is take without waiting. It returns nil if there is no such connection. A
// new one may still be declined, and then nothing of the request was delivered.
func (p *pool) takeAtOnce(r *request) *conn {
	if c := p.takeIdle(); c != nil || p.connectAhead == nil || r.streamed {
		return c
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	now := time.Now()
	if now.Sub(p.alive) >= idleLimit || p.unanswered >= maxDials {
		return nil
	}
	stream, err := p.connectAhead()
	if err != nil {
		return nil
	}
	p.addUnansweredLocked(1, now)
	return newConn(stream)
}

func (key poolKey) connectAhead() (*guest.Stream, error) { return key.guest.DialAhead(key.port) }
