// Package supervise keeps a helper program running for as long as this process does.
package supervise

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/rouse-vm/rouse/internal/unixsock"
)

const (
	startLimit = 30 * time.Second
	// startInterval is the least time from one start to the next.
	startInterval = time.Second
	maxTail       = 4 << 10
)

// Program is a server that listens on a unix socket in a private folder.
type Program struct {
	Path string
	Args []string
	// Dir is made if need be, and is its working folder.
	Dir string
	// Socket is the name in Dir that it listens at. Args should give just that,
	// since a whole path may not fit in a socket's address.
	Socket string
	// Output, if not nil, gets what it prints.
	Output io.Writer
}

// Child is a Program that is started again when it dies, and dies with this process.
type Child struct {
	program   Program
	log       *slog.Logger
	process   atomic.Pointer[os.Process]
	stop      context.CancelFunc
	firstExit chan error
	done      chan struct{}
}

// Start runs a program, and waits until it listens.
func Start(ctx context.Context, program Program, log *slog.Logger) (*Child, error) {
	c := &Child{program: program, log: log, firstExit: make(chan error, 1), done: make(chan struct{})}
	// A server left by a crash may still be dying: it must not be taken for ours.
	if err := errors.Join(os.MkdirAll(program.Dir, 0o700), os.RemoveAll(c.Socket())); err != nil {
		return nil, err
	}
	var life context.Context
	life, c.stop = context.WithCancel(context.WithoutCancel(ctx))
	go c.supervise(life)
	if err := c.await(ctx); err != nil {
		c.Close()
		return nil, fmt.Errorf("%s did not start: %w", filepath.Base(program.Path), err)
	}
	return c, nil
}

// Socket is the path at which the program listens.
func (c *Child) Socket() string { return filepath.Join(c.program.Dir, c.program.Socket) }

// Replace kills a program that has hung, so that it is started again.
func (c *Child) Replace() { _ = c.process.Load().Kill() }

// Close ends the program and waits for it.
func (c *Child) Close() {
	c.stop()
	<-c.done
}

func (c *Child) await(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, startLimit)
	defer cancel()
	for {
		conn, err := unixsock.Dial(ctx, c.Socket())
		if err == nil {
			return conn.Close()
		}
		select {
		case <-time.After(5 * time.Millisecond):
		case err := <-c.firstExit:
			return err
		case <-ctx.Done():
			return errors.Join(ctx.Err(), err)
		}
	}
}

func (c *Child) supervise(ctx context.Context) {
	defer close(c.done)
	// The kernel sends the parent-death signal when the starting thread ends.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	for {
		next := time.After(startInterval)
		err := c.run(ctx)
		if ctx.Err() != nil {
			return
		}
		select {
		case c.firstExit <- err:
		default:
		}
		select {
		case <-next:
			c.log.Warn(filepath.Base(c.program.Path)+" ended; starting it again", "error", err)
		case <-ctx.Done():
			return
		}
	}
}

// run runs the program once, and says why it ended.
func (c *Child) run(ctx context.Context) error {
	output := &tail{also: c.program.Output}
	cmd := exec.CommandContext(ctx, c.program.Path, c.program.Args...)
	cmd.Dir, cmd.Stdout, cmd.Stderr, cmd.WaitDelay = c.program.Dir, output, output, time.Second
	// Its own process group keeps Ctrl-C from it.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	if err := cmd.Start(); err != nil {
		return err
	}
	c.process.Store(cmd.Process)
	_ = cmd.Wait()
	text := bytes.TrimSpace(output.end)
	return fmt.Errorf("%s; its last line: %q", cmd.ProcessState, text[bytes.LastIndexByte(text, '\n')+1:])
}

// tail keeps the end of what a program prints. It never fails, which would end the program.
type tail struct {
	also io.Writer
	end  []byte
}

func (t *tail) Write(text []byte) (int, error) {
	if t.also != nil {
		_, _ = t.also.Write(text)
	}
	t.end = append(t.end, text...)
	t.end = t.end[max(0, len(t.end)-maxTail):]
	return len(text), nil
}
