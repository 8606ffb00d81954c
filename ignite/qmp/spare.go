package qmp

import (
	"cmp"
	"context"
	"errors"
	"os"
	"regexp"
	"strconv"
)

// Give sends QEMU a file for good, and returns its descriptor there.
func (c *Client) Give(ctx context.Context, file *os.File) (uint64, error) {
	added, err := run[struct{ FD uint64 }](ctx, c, "add-fd", none{}, file)
	return added.FD, err
}

// WithDescriptor lends QEMU a file, and calls use with its descriptor there.
func (c *Client) WithDescriptor(ctx context.Context, file *os.File, use func(fd uint64) error) error {
	added, err := run[struct {
		fdSet
		FD uint64
	}](ctx, c, "add-fd", none{}, file)
	if err != nil {
		return err
	}
	err = use(added.FD)
	_, removeErr := run[none](ctx, c, "remove-fd", &added.fdSet)
	return cmp.Or(err, removeErr)
}

// LoadSnapshot resets a paused machine, which may have run, and loads the state in a
// disk's snapshot. The disk and the snapshot have the same name.
func (c *Client) LoadSnapshot(ctx context.Context, name string) error {
	_, err := run[none](ctx, c, "snapshot-load", struct {
		Job     string   `json:"job-id"`
		Tag     string   `json:"tag"`
		State   string   `json:"vmstate"`
		Devices []string `json:"devices"`
	}{name, name, name, []string{name}})
	return c.outcome(ctx, err)
}

// Reset returns the vCPUs and devices of a paused machine to their state at power-on.
// QEMU does it before it reads another command.
func (c *Client) Reset(ctx context.Context) error {
	onReboot := func(action string) error {
		_, err := run[none](ctx, c, "set-action", struct {
			Reboot string `json:"reboot"`
		}{action})
		return err
	}
	return errors.Join(onReboot("reset"), c.do(ctx, "system_reset"), onReboot("shutdown"))
}

var pageTableRegister = regexp.MustCompile(`CR3=([0-9a-f]{1,16})`)

// PageTables returns the address of each vCPU's page tables.
func (c *Client) PageTables(ctx context.Context) (roots []uint64, err error) {
	registers, err := run[string](ctx, c, "human-monitor-command", struct {
		Line string `json:"command-line"`
	}{"info registers -a"})
	for _, match := range pageTableRegister.FindAllStringSubmatch(registers, -1) {
		root, _ := strconv.ParseUint(match[1], 16, 64)
		roots = append(roots, root)
	}
	return roots, err
}
