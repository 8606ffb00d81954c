package process

import (
	"context"
	"slices"
	"time"

	"github.com/rouse-vm/rouse/guest/channel"
	"github.com/rouse-vm/rouse/guest/protocol"
)

const (
	// gatherTime is how long output that is not urgent waits for more to join it.
	gatherTime = 200 * time.Millisecond
	// patience is how long a job with a full backlog waits for the host, before
	// it goes on and its oldest output is dropped.
	patience = 3 * time.Second
)

// urgency is how soon the host should pull.
type urgency byte

const (
	noNews urgency = iota
	soon
	atOnce
)

// The caller holds mu.
func (m *Manager) tell(news urgency) {
	m.news = max(m.news, news)
	m.announce()
}

// record adds to a job's output. While the host keeps pulling, none is lost.
func (m *Manager) record(j *job, output []byte) {
	m.mu.Lock()
	defer m.mu.Unlock()
	waiting := func() uint64 { return j.output.end - j.pulled + uint64(len(output)) }
	if waiting() > protocol.MaxBacklog && !j.unheard {
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		j.unheard = !m.await(ctx, func() bool { return waiting() <= protocol.MaxBacklog })
		cancel()
	}
	if waiting() >= protocol.MaxBacklog/2 {
		m.tell(atOnce)
	} else {
		m.tell(soon)
	}
	j.output.write(output)
}

func (m *Manager) awaitNews(ctx context.Context, _ protocol.None) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.await(ctx, func() bool { return m.news != noNews }) {
		return ctx.Err()
	}
	gathering, cancel := context.WithTimeout(ctx, gatherTime)
	defer cancel()
	m.await(gathering, func() bool { return m.news == atOnce })
	return nil
}

func (m *Manager) pull(_ context.Context, request protocol.Pull, stream *channel.Stream) error {
	m.mu.Lock()
	m.news = noNews
	boot := m.boot
	for id, j := range m.jobs {
		wanted := slices.ContainsFunc(request.Cursors, func(c protocol.Cursor) bool { return c.ID == id })
		if !wanted && id != protocol.MainID && j.state.Phase == protocol.PhaseExited {
			j.unheard = true
			delete(m.jobs, id)
		}
	}
	m.mu.Unlock()

	if err := protocol.Send(stream, protocol.Pulled{Boot: boot}); err != nil {
		return err
	}
	for _, cursor := range request.Cursors {
		if request.Boot != boot {
			cursor.Offset = 0
		}
		report, output := m.report(cursor, boot)
		if err := protocol.Send(stream, report); err != nil {
			return err
		}
		if _, err := stream.Write(output); err != nil {
			return err
		}
	}
	return nil
}

func (m *Manager) report(cursor protocol.Cursor, boot uint64) (protocol.Report, []byte) {
	m.mu.Lock()
	defer m.mu.Unlock()
	j := m.jobs[cursor.ID]
	// A first process that started during this pull belongs to a boot that it did not name.
	if j == nil || boot != m.boot {
		return protocol.Report{}, nil
	}
	start, output := j.output.since(cursor.Offset)
	j.pulled, j.unheard = j.output.end, false
	m.announce()
	final := j.state.Phase == protocol.PhaseExited && j.writers == 0
	return protocol.Report{State: j.state, Offset: start, Length: uint32(len(output)), Final: final}, output
}
