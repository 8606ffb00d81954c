package qmp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
)

func (c *Client) do(ctx context.Context, name string) error {
	_, err := run[none](ctx, c, name, none{})
	return err
}

// Greet returns once QEMU has built its machine and takes commands.
func (c *Client) Greet(ctx context.Context) error { return c.do(ctx, "qmp_capabilities") }

// Stop pauses the vCPUs and completes all disk requests.
func (c *Client) Stop(ctx context.Context) error { return c.setRunning(ctx, false) }

// Continue runs the vCPUs.
func (c *Client) Continue(ctx context.Context) error { return c.setRunning(ctx, true) }

// SaveDevices writes the state of the vCPUs and devices, and no memory, to a
// file opened write-only. The command is named for Xen but needs none; unlike a
// migration it can leave out a private mapping, and it is done when it returns.
func (c *Client) SaveDevices(ctx context.Context, to *os.File) error {
	return c.withFile(ctx, to, func(path string) error {
		_, err := run[none](ctx, c, "xen-save-devices-state", struct {
			Filename string `json:"filename"`
			Live     bool   `json:"live"`
		}{path, false})
		return err
	})
}

// ErrMigrationFailed says that QEMU could not write a state, or refused one that it read.
var ErrMigrationFailed = errors.New("the VMM could not load or save the guest's state")

// Load reads a saved state from one of QEMU's descriptors. QEMU must have been
// started to await a migration, and to report how it goes.
func (c *Client) Load(ctx context.Context, fd int) error {
	return c.migrate(ctx, "migrate-incoming", fmt.Sprintf("fd:%d", fd))
}

// SaveAll writes the state of a paused guest with all its memory. It is QEMU's
// usual way to save, which the benchmarks compare with.
func (c *Client) SaveAll(ctx context.Context, to *os.File) error {
	_, err := run[none](ctx, c, "getfd", struct {
		Name string `json:"fdname"`
	}{"all"}, to)
	if err != nil {
		return err
	}
	return c.migrate(ctx, "migrate", "fd:all")
}

func (c *Client) migrate(ctx context.Context, command, uri string) error {
	_, err := run[none](ctx, c, command, struct {
		URI string `json:"uri"`
	}{uri})
	return c.outcome(ctx, err)
}

// outcome waits for the end of a load or save, whose command gave err.
func (c *Client) outcome(ctx context.Context, err error) error {
	if err == nil {
		select {
		case outcome := <-c.migrated:
			return outcome
		case <-c.done:
			err = c.err
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	// QEMU exits straight after it refuses a state.
	select {
	case outcome := <-c.migrated:
		return cmp.Or(outcome, err)
	default:
		return err
	}
}

type fdSet struct {
	ID int `json:"fdset-id"`
}

// withFile lends QEMU a file, under a path that it can open.
func (c *Client) withFile(ctx context.Context, file *os.File, use func(path string) error) error {
	set, err := run[fdSet](ctx, c, "add-fd", none{}, file)
	if err != nil {
		return err
	}
	err = use(fmt.Sprintf("/dev/fdset/%d", set.ID))
	_, _ = run[none](ctx, c, "remove-fd", &set) // a pointer, so that set 0 is not left out
	return err
}

// ReadRing takes up to size bytes from a ringbuf character device.
func (c *Client) ReadRing(ctx context.Context, device string, size int) ([]byte, error) {
	return run[[]byte](ctx, c, "ringbuf-read", struct {
		Device string `json:"device"`
		Size   int    `json:"size"`
		Format string `json:"format"`
	}{device, size, "base64"})
}

// Ping returns nil if QEMU answers.
func (c *Client) Ping(ctx context.Context) error { return c.do(ctx, "query-name") }
