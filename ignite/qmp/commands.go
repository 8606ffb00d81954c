package qmp

import (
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
func (c *Client) Stop(ctx context.Context) error { return c.do(ctx, "stop") }

// Continue runs the vCPUs.
func (c *Client) Continue(ctx context.Context) error { return c.do(ctx, "cont") }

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

// ErrLoadFailed says that QEMU read a saved state and refused it.
var ErrLoadFailed = errors.New("the VMM refused the saved state")

// LoadDevices reads what SaveDevices wrote, from one of QEMU's descriptors. QEMU
// must have been started to await a migration, and to report how it goes.
func (c *Client) LoadDevices(ctx context.Context, fd int) error {
	_, err := run[none](ctx, c, "migrate-incoming", struct {
		URI string `json:"uri"`
	}{fmt.Sprintf("fd:%d", fd)})
	if err == nil {
		select {
		case <-c.loaded:
			return nil
		case <-c.refused:
		case <-c.done:
			err = c.err
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	// QEMU exits straight after it refuses.
	select {
	case <-c.refused:
		return ErrLoadFailed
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
	_, _ = run[none](ctx, c, "remove-fd", set)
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
