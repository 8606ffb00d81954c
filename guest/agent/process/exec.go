package process

import (
	"context"
	"errors"
	"os"
	"sync"

	"github.com/rouse-vm/rouse/guest/channel"
	"github.com/rouse-vm/rouse/guest/protocol"
)

// exec runs a process for as long as its session lasts.
func (m *Manager) exec(ctx context.Context, process protocol.Process, stream *channel.Stream) error {
	c, err := m.launchExec(ctx, process)
	failure, cannot := errors.AsType[*cannotRun](err)
	if err != nil && !cannot {
		return err
	}
	// A stream that fails ends ctx, and that ends the process.
	_ = protocol.Send(stream, protocol.None{})
	if cannot {
		newline := "\n"
		if process.Terminal != nil {
			newline = "\r\n"
		}
		writeOutput(stream, protocol.OutputStderr, []byte("rouse: "+failure.Error()+newline))
		_, err := stream.Write(protocol.Exit{Code: failure.code}.Frame())
		return err
	}

	go c.feed(ctx, stream)
	var outputs sync.WaitGroup
	outputs.Go(func() { c.relay(c.stdout, protocol.OutputStdout, stream) })
	if c.stderr != nil {
		outputs.Go(func() { c.relay(c.stderr, protocol.OutputStderr, stream) })
	}
	select {
	case <-c.exited:
	case <-ctx.Done():
		m.end(c, false)
		<-c.exited
	}
	outputs.Wait()
	_ = c.stdin.Close()

	m.mu.Lock()
	delete(m.execs, process.ID)
	m.mu.Unlock()
	_, err = stream.Write(c.exit.Frame())
	return err
}

func (m *Manager) launchExec(ctx context.Context, process protocol.Process) (*child, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if err := m.admit(ctx); err != nil {
		return nil, err
	}
	if len(m.execs) >= protocol.MaxExecs {
		return nil, refuse(protocol.FaultLimit, "the sandbox already runs %d execs, which is the limit", protocol.MaxExecs)
	}
	c, err := m.launch(process, false)
	if err == nil {
		m.execs[process.ID] = c
	}
	return c, err
}

// relay sends one of a child's outputs to its session.
func (c *child) relay(f *os.File, kind protocol.Output, stream *channel.Stream) {
	var lines pacer
	open := drain(f, func(frame []byte) {
		_, _ = stream.Write(protocol.SealOutput(frame, kind))
		lines.afterRead(len(frame) - protocol.OutputHeader)
	})
	switch {
	case c.terminal:
		// Closing it now would hang up on a child that has only closed its files.
	case open:
		// A daemon that was left behind would die of writing to a closed pipe.
		go func() {
			_ = pump(f, func([]byte) {})
			_ = f.Close()
		}()
	default:
		_ = f.Close()
	}
}

// writeOutput sends output of any length. A failure shows as the stream's end.
func writeOutput(stream *channel.Stream, kind protocol.Output, output []byte) {
	for len(output) > 0 {
		n := min(len(output), protocol.MaxOutput)
		frame := append(make([]byte, protocol.OutputHeader, protocol.OutputHeader+n), output[:n]...)
		_, _ = stream.Write(protocol.SealOutput(frame, kind))
		output = output[n:]
	}
}
