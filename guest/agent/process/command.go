package process

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"syscall"
	"time"

	"github.com/rouse-vm/rouse/guest/agent/account"
	"github.com/rouse-vm/rouse/guest/protocol"
)

// The wait before a crashed main command runs again doubles from firstBackOff to
// lastBackOff. A run that lasts steadyTime starts it over.
const (
	firstBackOff = 250 * time.Millisecond
	lastBackOff  = 30 * time.Second
	steadyTime   = 10 * time.Second
)

// start leaves a main command that is already running as it is.
func (m *Manager) start(ctx context.Context, command protocol.Command) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if err := m.admit(ctx); err != nil {
		return err
	}
	j := cmp.Or(m.jobs[protocol.MainID], new(job))
	if j.run != nil && j.state.Phase != protocol.PhaseExited {
		return nil
	}
	if err := m.configure(command); err != nil || len(command.Args) == 0 {
		return err
	}
	j.backOff = 0
	return m.runMain(j)
}

func (m *Manager) configure(command protocol.Command) error {
	// The defaults are set even if they are wrong, so that no exec falls back to root.
	m.command = command
	stopSignal, err := protocol.ParseSignal(cmp.Or(command.StopSignal, "TERM"))
	if err != nil {
		return fmt.Errorf("the image's STOPSIGNAL: %w", err)
	}
	m.stopSignal = syscall.Signal(stopSignal)
	if m.owner, err = account.Lookup("/", command.User); err != nil {
		return err
	}
	dir := path.Join("/", command.WorkDir)
	if _, err := os.Stat(dir); errors.Is(err, fs.ErrNotExist) {
		if err := errors.Join(os.MkdirAll(dir, 0o755), m.giveToOwner(dir)); err != nil {
			return fmt.Errorf("make the working folder: %w", err)
		}
	}
	return m.writeSecrets()
}

func (m *Manager) giveToOwner(name string) error {
	if m.command.User == "" {
		return nil
	}
	return os.Lchown(name, m.owner.UID, m.owner.GID)
}

// The caller holds mu, and has been admitted.
func (m *Manager) runMain(j *job) error {
	c, err := m.launch(protocol.Process{Args: m.command.Args}, true)
	if err != nil {
		return err
	}
	// Workers that outlived a crash would keep the next run from its ports.
	c.sweep = sweepOnCrash
	m.jobs[protocol.MainID] = j
	started := time.Now()
	m.adopt(j, c, func() {
		if time.Since(started) >= steadyTime {
			j.backOff = 0
		}
		switch {
		case c.exit.Code == 0 || m.stopping > 0:
			m.setPhase(j, protocol.PhaseExited)
		case c.exit.Signal != 0:
			m.restartLater(j, "the command was ended by "+protocol.SignalName(int(c.exit.Signal)))
		default:
			m.restartLater(j, fmt.Sprintf("the command exited with code %d", c.exit.Code))
		}
	})
	return nil
}

// The caller holds mu.
func (m *Manager) restartLater(j *job, why string) {
	j.backOff = min(max(2*j.backOff, firstBackOff), lastBackOff)
	if _, last := j.output.since(max(j.output.end, 1) - 1); len(last) == 1 && last[0] != '\n' {
		j.output.write([]byte("\n"))
	}
	j.output.write(fmt.Appendf(nil, "[rouse] %s; it starts again in %v\n", why, j.backOff))
	m.setPhase(j, protocol.PhaseRestarting)

	var timer *time.Timer
	timer = time.AfterFunc(j.backOff, func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		if m.admit(context.Background()) != nil || j.restart != timer {
			return
		}
		j.restart = nil
		j.state.Restarts++
		if err := m.runMain(j); err != nil {
			m.restartLater(j, err.Error())
		}
	})
	j.restart = timer
}
