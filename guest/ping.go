package guest

import (
	"context"
	"errors"

	"github.com/rouse-vm/rouse/guest/protocol"
)

// Ping returns nil once the agent has answered. No agent has call 0, and each refuses
// it without a lock or a disk.
func (c *Client) Ping(ctx context.Context) error {
	err := c.ask(ctx, 0)
	if _, refused := errors.AsType[*protocol.Error](err); refused {
		return nil
	}
	return err
}
