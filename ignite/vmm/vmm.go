// Package vmm runs one confined QEMU, and finds it again after a crash of ours.
//
// A VMM's folder holds the sockets that it listens on, and the file that it
// locks for as long as it lives.
package vmm

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"

	"github.com/rouse-vm/rouse/ignite/memory"
	"github.com/rouse-vm/rouse/ignite/qmp"
	"github.com/rouse-vm/rouse/internal/driver"
	"github.com/rouse-vm/rouse/internal/driver/process"
	"github.com/rouse-vm/rouse/internal/unixsock"
)

const (
	lockFile      = "vmm.lock"
	controlSocket = "control.sock"
	channelSocket = "channel.sock"
	nicSocket     = "nic.sock"

	// maxDeviceState is far above the state of any machine that we make.
	maxDeviceState = 16 << 20
)

// NICSocket is where the VMM that lives in dir takes the other end of its NIC.
func NICSocket(dir string) string { return filepath.Join(dir, nicSocket) }

// VMM is a live QEMU.
type VMM struct {
	*process.Process
	// Control is its monitor.
	Control *qmp.Client
	// Pipe is the host's end of the channel to the guest.
	Pipe *net.UnixConn
	// RAM is the guest's memory.
	RAM memory.RAM

	dir      string
	hardware Hardware
}

// Adopt takes over the VMM that lives in dir. It returns nil if none does.
func Adopt(ctx context.Context, dir string, hardware Hardware) (*VMM, error) {
	p, err := process.Find(filepath.Join(dir, lockFile))
	if p == nil {
		return nil, err
	}
	v := &VMM{Process: p, dir: dir, hardware: hardware}
	if err = v.dial(ctx); err == nil {
		err = v.ready(ctx)
	}
	if err != nil {
		v.Close()
		return nil, err
	}
	return v, nil
}

// Evict ends the VMM that lives in dir, if one does.
func Evict(dir string) error { return process.Evict(filepath.Join(dir, lockFile)) }

func (v *VMM) dial(ctx context.Context) error {
	control, err := unixsock.Dial(ctx, filepath.Join(v.dir, controlSocket))
	if err != nil {
		return err
	}
	v.Control = qmp.New(control)
	return v.Redial(ctx)
}

// Redial replaces Pipe, after the last one was closed.
func (v *VMM) Redial(ctx context.Context) error {
	pipe, err := unixsock.Dial(ctx, filepath.Join(v.dir, channelSocket))
	if err == nil {
		v.Pipe = pipe
	}
	return err
}

// ready waits until the VMM takes commands.
func (v *VMM) ready(ctx context.Context) (err error) {
	if err = v.Control.Greet(ctx); err == nil {
		v.RAM, err = memory.Find(v.PID(), v.hardware.RAM())
	}
	return err
}

// SaveDevices returns the state of a paused guest, all but its memory.
func (v *VMM) SaveDevices(ctx context.Context) ([]byte, error) {
	file, err := memoryFile(nil)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	// QEMU holds on to a lent file until the guest next runs.
	defer func() { _ = file.Truncate(0) }()
	writeOnly, err := reopen(file, os.O_WRONLY)
	if err != nil {
		return nil, err
	}
	defer writeOnly.Close()
	if err := v.Control.SaveDevices(ctx, writeOnly); err != nil {
		return nil, err
	}
	return io.ReadAll(io.LimitReader(file, maxDeviceState))
}

// Load loads a checked delta, and then the state that Config.Devices gave. If QEMU
// refuses that, the error wraps driver.ErrUnusable.
func (v *VMM) Load(ctx context.Context, delta *memory.Delta) error {
	if err := delta.Apply(v.RAM); err != nil {
		return err
	}
	err := v.Control.Load(ctx, devicesFD)
	if !errors.Is(err, qmp.ErrMigrationFailed) {
		return err
	}
	// It gives its reason as it exits.
	select {
	case <-v.Exited():
	case <-ctx.Done():
	}
	return fmt.Errorf("%w: this VMM cannot load it: %s", driver.ErrUnusable, v.Complaint())
}

// LastWords picks from the guest's console the line that says why it halted.
func (v *VMM) LastWords(ctx context.Context) string {
	console, _ := v.Control.ReadRing(ctx, consoleDevice, consoleSize)
	last := ""
	for line := range strings.Lines(string(console)) {
		line = process.Printable(line)
		if strings.HasPrefix(line, "rouse-guest:") || strings.Contains(line, "Kernel panic") {
			return line
		}
		if line != "" {
			last = line
		}
	}
	return last
}

// Close ends the VMM, and returns once it is gone.
func (v *VMM) Close() {
	v.Kill()
	v.Release()
}

// Release closes our connections to the VMM.
func (v *VMM) Release() {
	if v.Control != nil {
		v.Control.Close()
	}
	if v.Pipe != nil {
		_ = v.Pipe.Close()
	}
}
