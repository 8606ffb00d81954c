package controller

import (
	"context"
	"fmt"
	"time"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/guest"
)

const (
	// silenceLimit is how long an agent may leave a ping unanswered before its guest counts as hung.
	silenceLimit = 15 * time.Second
	pingPause    = time.Second
)

var errSilent = fmt.Errorf("it has not answered for %s", api.Duration(silenceLimit))

// whileAnswering returns a context for the steps that lead up to a guest's stop. A guest that is
// only slow gets all its time for each, and a hung one costs silenceLimit for them all.
func whileAnswering(ctx context.Context, g *guest.Client) (_ context.Context, done func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	go func() {
		for {
			select {
			case <-time.After(pingPause):
				if !answers(ctx, g, silenceLimit) {
					cancel(errSilent)
				}
			case <-ctx.Done():
				return
			}
		}
	}()
	return ctx, func() { cancel(nil) }
}

// answers is false if a ping is still waiting after the limit.
func answers(ctx context.Context, g *guest.Client, limit time.Duration) bool {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	return g.Ping(ctx) == nil || ctx.Err() == nil
}
