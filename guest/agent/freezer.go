package agent

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rouse-vm/rouse/guest/agent/process"
)

// finishPauses bounds letFinish, in milliseconds.
const finishPauses = 3

// freezer stops and continues the cgroup that holds all of the user's processes.
type freezer struct {
	control, events int
	processes       *process.Manager
}

func openFreezer(processes *process.Manager) (*freezer, error) {
	control, err := unix.Open(cgroupDir+"/cgroup.freeze", unix.O_WRONLY|unix.O_CLOEXEC, 0)
	events, err2 := unix.Open(cgroupDir+"/cgroup.events", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err := errors.Join(err, err2); err != nil {
		return nil, fmt.Errorf("open the cgroup freezer: %w", err)
	}
	return &freezer{control, events, processes}, nil
}

// freeze returns once every process has stopped.
func (f *freezer) freeze(ctx context.Context) error {
	letFinish()
	err := f.processes.SetFrozen(true, func() error {
		// The resume that follows a freeze which was given up may already have been done.
		if err := ctx.Err(); err != nil {
			return err
		}
		return f.set("1")
	})
	if err != nil {
		return fmt.Errorf("freeze: %w", err)
	}
	// The kernel signals cgroup.events at most every 10 ms, and most freezes are
	// quicker than that, so this looks again without waiting for the signal.
	var events [64]byte
	for pause := 200 * time.Microsecond; ctx.Err() == nil; pause = min(2*pause, 20*time.Millisecond) {
		n, err := unix.Pread(f.events, events[:], 0)
		if err != nil {
			return fmt.Errorf("freeze: %w", err)
		}
		if bytes.Contains(events[:n], []byte("frozen 1")) {
			return nil
		}
		time.Sleep(pause)
	}
	return ctx.Err()
}

// letFinish gives programs that are ready to run a moment to do so. What they leave
// undone, such as a connection that has just closed, would delay the next wake.
func letFinish() {
	for range finishPauses {
		// The fourth field is the number of threads that can run, and then of all.
		load, _ := os.ReadFile("/proc/loadavg")
		var running int
		if fields := bytes.Fields(load); len(fields) > 3 {
			count, _, _ := bytes.Cut(fields[3], []byte("/"))
			running, _ = strconv.Atoi(string(count))
		}
		if running <= 1 {
			return
		}
		time.Sleep(time.Millisecond)
	}
}

func (f *freezer) thaw() error {
	if err := f.processes.SetFrozen(false, func() error { return f.set("0") }); err != nil {
		return fmt.Errorf("thaw: %w", err)
	}
	return nil
}

func (f *freezer) set(value string) error {
	if _, errno := rawWrite(f.control, []byte(value)); errno != 0 {
		return errno
	}
	return nil
}
