package driver

import (
	"context"
	"sync"
	"time"
)

// afterStart is how long a guest is taken to be busy with what it was started for.
const afterStart = 250 * time.Millisecond

// lull lets work that can wait keep off the cores while sandboxes start.
type lull struct {
	mu     sync.Mutex
	starts int
	idle   chan struct{} // closed while starts is 0
	from   time.Time
}

func newLull() *lull {
	l := &lull{idle: make(chan struct{})}
	close(l.idle)
	return l
}

// interrupt ends the lull, until a little after done is called.
func (l *lull) interrupt() (done func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.starts++; l.starts == 1 {
		l.idle = make(chan struct{})
	}
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		if l.starts--; l.starts == 0 {
			l.from = time.Now().Add(afterStart)
			close(l.idle)
		}
	}
}

// wait returns in a lull.
func (l *lull) wait(ctx context.Context) error {
	for ctx.Err() == nil {
		l.mu.Lock()
		starts, idle, left := l.starts, l.idle, time.Until(l.from)
		l.mu.Unlock()
		var due <-chan time.Time
		if starts == 0 {
			if left <= 0 {
				return nil
			}
			idle, due = nil, time.After(left)
		}
		select {
		case <-idle:
		case <-due:
		case <-ctx.Done():
		}
	}
	return context.Cause(ctx)
}
