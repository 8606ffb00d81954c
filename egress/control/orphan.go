package control

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"
)

// OrphanTime is how long a daemon may go on after its socket was deleted. No new
// policy can reach it then, so it must not carry traffic by the old ones.
const OrphanTime = 2 * time.Second

// WhileReachable runs a daemon, and ends it if the socket at path is deleted or replaced.
// An inherited socket need not have a path, and is then not watched.
func WhileReachable(ctx context.Context, path string, serve func(context.Context) error) error {
	socket, err := os.Stat(path)
	if err != nil {
		return serve(ctx)
	}
	ctx, cancel := context.WithCancel(ctx)
	lost := make(chan error, 1)
	go func() {
		defer close(lost)
		defer cancel()
		for ticks := time.Tick(OrphanTime / 8); ; {
			select {
			case <-ticks:
				if now, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) || err == nil && !os.SameFile(socket, now) {
					lost <- fmt.Errorf("its socket %s was deleted or replaced, so roused could not reach it", path)
					return
				}
			case <-ctx.Done():
				return
			}
		}
	}()
	err = serve(ctx)
	cancel()
	return cmp.Or(<-lost, err)
}
