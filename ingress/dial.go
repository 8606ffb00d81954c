package ingress

import (
	"context"
	"errors"
	"time"

	"github.com/rouse-vm/rouse/api"
)

const (
	// maxDials is how many connections to one port are made at a time. A burst
	// would overflow the app's backlog; in turn, most of it finds one to reuse.
	maxDials = 4
	// maxWaiting is how many requests may wait for a connection to one port.
	maxWaiting = 4096
	// agentGrace is how long the agent has to report that its wait is over.
	agentGrace = 5 * time.Second
)

var errPortWait = errors.New("the wait for the port is over")

// dial waits for a turn and connects, unless by then the caller has found another
// connection: then it returns nil. Its error is a *dialError.
func (p *pool) dial(ctx context.Context, found func() bool) (stream, error) {
	defer p.waiting.Add(-1)
	if p.waiting.Add(1) > maxWaiting {
		return nil, &dialError{api.Errorf(api.CodeTooManyHeld, "%d requests already wait for a connection", maxWaiting)}
	}
	deadline := time.Now().Add(p.portWait)
	ctx, cancel := context.WithDeadlineCause(ctx, deadline.Add(agentGrace), errPortWait)
	defer cancel()
	select {
	case p.dials <- struct{}{}:
		defer func() { <-p.dials }()
	case <-ctx.Done():
		return nil, &dialError{context.Cause(ctx)}
	}
	if found() {
		return nil, nil
	}
	stream, err := p.connect(ctx, time.Until(deadline))
	if err != nil {
		return nil, &dialError{err}
	}
	return stream, nil
}
