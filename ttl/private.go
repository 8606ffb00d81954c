package ttl

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/rouse-vm/rouse/internal/assets"
	"github.com/rouse-vm/rouse/internal/unixsock"
)

const (
	socketName = "redis.sock"
	logName    = "redis.log"

	startLimit   = 30 * time.Second
	restartPause = time.Second
)

// Private is a redis-server of our own. It stores nothing, listens only on a unix
// socket, is started again when it dies, and dies with this process.
type Private struct {
	program, dir string
	log          *slog.Logger
	stop         context.CancelFunc
	firstExit    chan error
	done         chan struct{}
}

// StartPrivate starts a server in dir, and waits until it listens.
func StartPrivate(ctx context.Context, dir string, log *slog.Logger) (*Private, error) {
	program, err := assets.Program(assets.Redis)
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	// A server left by a crash may still be dying: it must not be taken for ours.
	if err := os.RemoveAll(filepath.Join(dir, socketName)); err != nil {
		return nil, err
	}
	life, stop := context.WithCancel(context.WithoutCancel(ctx))
	p := &Private{program: program, dir: dir, log: log, stop: stop, firstExit: make(chan error, 1), done: make(chan struct{})}
	go p.supervise(life)
	if err := p.await(ctx); err != nil {
		p.Close()
		return nil, fmt.Errorf("redis-server did not start: %w", err)
	}
	return p, nil
}

// Connect returns a client of the server.
func (p *Private) Connect() *redis.Client {
	return newClient(&redis.Options{
		Network: "unix", Addr: socketName,
		Dialer: func(ctx context.Context, _, _ string) (net.Conn, error) { return p.dial(ctx) },
	})
}

// Close ends the server and waits for it.
func (p *Private) Close() {
	p.stop()
	<-p.done
}

func (p *Private) dial(ctx context.Context) (net.Conn, error) {
	conn, err := unixsock.Dial(ctx, filepath.Join(p.dir, socketName))
	if err != nil {
		return nil, err
	}
	return conn, nil
}

func (p *Private) await(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, startLimit)
	defer cancel()
	for {
		conn, err := p.dial(ctx)
		if err == nil {
			return conn.Close()
		}
		select {
		case <-time.After(5 * time.Millisecond):
		case err := <-p.firstExit:
			return err
		case <-ctx.Done():
			return errors.Join(ctx.Err(), err)
		}
	}
}

func (p *Private) supervise(ctx context.Context) {
	defer close(p.done)
	// The kernel sends the parent-death signal when the starting thread ends.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	for {
		err := p.run(ctx)
		if ctx.Err() != nil {
			return
		}
		select {
		case p.firstExit <- err:
		default:
		}
		select {
		case <-time.After(restartPause):
			p.log.Warn("redis-server ended; starting it again", "error", err)
		case <-ctx.Done():
			return
		}
	}
}

// run runs the server once, and says why it ended.
func (p *Private) run(ctx context.Context) error {
	output, err := os.Create(filepath.Join(p.dir, logName))
	if err != nil {
		return err
	}
	defer output.Close()
	// The socket's path is relative, since an absolute one may not fit in an address.
	cmd := exec.CommandContext(ctx, p.program,
		"--port", "0", "--unixsocket", socketName, "--unixsocketperm", "600",
		"--save", "", "--appendonly", "no", "--loglevel", "warning")
	cmd.Dir, cmd.Stdout, cmd.Stderr = p.dir, output, output
	// Its own process group keeps Ctrl-C from it.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	if err := cmd.Start(); err != nil {
		return err
	}
	_ = cmd.Wait()
	written, _ := os.ReadFile(output.Name())
	text := strings.TrimSpace(string(written))
	return fmt.Errorf("%s; its last line: %q", cmd.ProcessState, text[strings.LastIndexByte(text, '\n')+1:])
}
