package controller

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
)

// Shutdown refuses new work, lets operations end, parks every running sandbox with
// its memory, and closes the driver. A sandbox that is not parked when ctx ends
// goes on running, for the next start to adopt.
func (c *Controller) Shutdown(ctx context.Context) error {
	c.changing.Lock()
	c.stopServing()
	c.changing.Unlock()

	all := slices.DeleteFunc(c.sandboxes.all(), func(sb *sandbox) bool {
		sb.mu.Lock()
		defer sb.mu.Unlock()
		return sb.op == nil && sb.run == nil
	})
	failures := make([]error, len(all))
	var group sync.WaitGroup
	for i, sb := range all {
		group.Go(func() {
			if err := c.parkForShutdown(ctx, sb); err != nil {
				failures[i] = fmt.Errorf("park %s: %w", sb.id, err)
			}
		})
	}
	group.Wait()
	return errors.Join(errors.Join(failures...), c.close(), c.driver.Close())
}

func (c *Controller) parkForShutdown(ctx context.Context, sb *sandbox) error {
	if err := sb.await(ctx, func() bool { return sb.op == nil }); err != nil || sb.run == nil {
		sb.mu.Unlock()
		return err
	}
	op := c.parkLocked(sb, true, "the server is stopping")
	sb.mu.Unlock()
	select {
	case <-op.done:
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	// One whose VM died meanwhile has failed, and is not the shutdown's failure.
	if op.state.Error != nil && sb.record().Status == running {
		return op.state.Error
	}
	return nil
}

func (c *Controller) close() error {
	c.network.Close()
	c.operations.close()
	if c.journal != nil {
		c.journal.Close()
	}
	if c.keys != nil {
		c.keys.Close()
	}
	return c.db.Close()
}
