package process

import (
	"context"
	"fmt"
	"time"

	"github.com/rouse-vm/rouse/guest/channel"
	"github.com/rouse-vm/rouse/guest/protocol"
)

// maxJobs also counts those that have ended, and are kept for the host to pull.
const maxJobs = protocol.MaxBackground + 16

// job is the main command or a background process: one that outlives its caller,
// and whose stdout and stderr go to one backlog, in the order they were written.
// Manager.mu guards it.
type job struct {
	run     *child // the latest
	state   protocol.State
	output  backlog
	writers int // runs whose output is still open

	pulled  uint64 // how far the host has been sent its output
	unheard bool   // the host was waited for in vain since its last pull

	restart *time.Timer
	backOff time.Duration
}

func (m *Manager) findJob(id string) (*job, error) {
	if j := m.jobs[id]; j != nil {
		return j, nil
	}
	return nil, refuse(protocol.FaultNotFound, "the sandbox runs no process %.64q", id)
}

func (m *Manager) spawn(ctx context.Context, process protocol.Process) (protocol.State, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if err := m.admit(ctx); err != nil {
		return protocol.State{}, err
	}
	if err := m.makeRoom(); err != nil {
		return protocol.State{}, err
	}
	c, err := m.launch(process, true)
	if err != nil {
		return protocol.State{}, err
	}
	j := new(job)
	m.jobs[process.ID] = j
	m.adopt(j, c, func() { m.setPhase(j, protocol.PhaseExited) })
	return j.state, nil
}

// makeRoom forgets the job that ended first, if there are too many. The caller holds mu.
func (m *Manager) makeRoom() error {
	running, oldest := 0, ""
	for id, j := range m.jobs {
		switch {
		case id == protocol.MainID:
		case j.state.Phase != protocol.PhaseExited:
			running++
		case oldest == "" || j.state.Ended < m.jobs[oldest].state.Ended:
			oldest = id
		}
	}
	if running >= protocol.MaxBackground {
		return refuse(protocol.FaultLimit, "the sandbox already runs %d background processes, which is the limit", protocol.MaxBackground)
	}
	if len(m.jobs) >= maxJobs {
		m.jobs[oldest].unheard = true
		delete(m.jobs, oldest)
	}
	return nil
}

// adopt makes c the run of a job. Once c has exited and all its own output is in
// the backlog, exited is called with mu held, as it is now.
func (m *Manager) adopt(j *job, c *child, exited func()) {
	j.run = c
	j.writers++
	j.state = protocol.State{PID: int32(c.pid), Restarts: j.state.Restarts, Started: time.Now().UnixMilli()}
	m.setPhase(j, protocol.PhaseRunning)
	go func() {
		record := func(frame []byte) { m.record(j, frame[protocol.OutputHeader:]) }
		open := drain(c.stdout, record)
		<-c.exited
		m.mu.Lock()
		j.state.Exit, j.state.Ended = c.exit, time.Now().UnixMilli()
		exited()
		m.mu.Unlock()
		if open {
			_ = pump(c.stdout, record)
		}
		c.close()
		m.mu.Lock()
		defer m.mu.Unlock()
		j.writers--
		m.tell(soon)
	}()
}

// The caller holds mu.
func (m *Manager) setPhase(j *job, phase protocol.Phase) {
	j.state.Phase = phase
	m.tell(atOnce)
}

func (m *Manager) wait(ctx context.Context, target protocol.Target) (protocol.State, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	j, err := m.findJob(target.ID)
	if err != nil {
		return protocol.State{}, err
	}
	m.await(ctx, func() bool { return j.state.Phase == protocol.PhaseExited })
	return j.state, ctx.Err()
}

// attach never holds a job up: a session that falls a whole backlog behind skips ahead.
func (m *Manager) attach(ctx context.Context, target protocol.Target, stream *channel.Stream) error {
	m.mu.Lock()
	j, err := m.findJob(target.ID)
	if err == nil {
		go j.run.feed(ctx, stream)
	}
	m.mu.Unlock()
	if err != nil {
		return err
	}
	if err := protocol.Send(stream, protocol.None{}); err != nil {
		return err
	}
	for offset := uint64(0); ctx.Err() == nil; {
		m.mu.Lock()
		m.await(ctx, func() bool { return j.output.end > offset || j.state.Phase == protocol.PhaseExited })
		start, output := j.output.since(offset)
		state := j.state
		m.mu.Unlock()

		if start > offset && offset > 0 {
			writeOutput(stream, protocol.OutputStderr, fmt.Appendf(nil, "\r\n[rouse] %d bytes of output were skipped, to catch up\r\n", start-offset))
		}
		writeOutput(stream, protocol.OutputStdout, output)
		offset = start + uint64(len(output))
		if state.Phase == protocol.PhaseExited {
			_, err := stream.Write(state.Exit.Frame())
			return err
		}
	}
	return ctx.Err()
}
