package channel

import "time"

// Each write costs the guest an interrupt and a read, whatever its size. So after
// freeWrites small ones that it has said nothing to, it counts as busy: further frames
// gather until it next speaks, for at most gatherTime.
const (
	freeWrites = 4
	smallWrite = 8 << 10
	gatherTime = time.Millisecond
)

// pace is the host's. Its methods are called under link.mu.
type pace struct {
	unanswered int
	// gathering, if not nil, is closed when the guest speaks.
	gathering chan struct{}
}

// heard notes a frame from the guest.
func (p *pace) heard() {
	p.unanswered = 0
	if p.gathering != nil {
		close(p.gathering)
		p.gathering = nil
	}
}

// gather is called before each write, and releases mu while it waits.
func (p *pace) gather(l *link) {
	if len(l.queue) == 0 || len(l.queue) >= smallWrite {
		return
	}
	if p.unanswered++; p.unanswered <= freeWrites {
		return
	}
	heard := make(chan struct{})
	p.gathering = heard
	l.mu.Unlock()
	defer l.mu.Lock()
	select {
	case <-heard:
	case <-time.After(gatherTime):
	}
}
