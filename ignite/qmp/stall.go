package qmp

import (
	"context"
	"time"
)

// stallPause is how long a guest waits before a write that found the host's disk full is tried again.
const stallPause = 250 * time.Millisecond

// setRunning keeps what the caller wants in step with what QEMU was last told.
func (c *Client) setRunning(ctx context.Context, running bool) error {
	c.wanted.Lock()
	defer c.wanted.Unlock()
	if c.running = running; running {
		return c.do(ctx, "cont")
	}
	return c.do(ctx, "stop")
}

// retryStalls continues a guest that QEMU has paused for a full disk, unless it is meant to be paused.
func (c *Client) retryStalls() {
	for {
		select {
		case <-c.stalled:
		case <-c.done:
			return
		}
		time.Sleep(stallPause)
		c.wanted.Lock()
		if c.running {
			ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
			_ = c.do(ctx, "cont")
			cancel()
		}
		c.wanted.Unlock()
	}
}
