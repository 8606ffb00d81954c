package cli

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rouse-vm/rouse/api"
)

const (
	// detachKey is Ctrl-].
	detachKey = 0x1d
	// A user who interrupts this often in this time has given up on the program.
	impatience     = 3
	impatienceTime = 2 * time.Second
)

var errDetached = errors.New("detached")

// joining says how this program stands in for a process in a sandbox.
type joining struct {
	// input is nil if the process gets none.
	input      io.Reader
	onTerminal bool
	// ownsProcess sends our signals to the process. Otherwise they only detach from it.
	ownsProcess bool
}

// sessionInput is stdin, or nil if that is /dev/null.
func (a *app) sessionInput() io.Reader {
	if file, ok := a.stdin.(*os.File); ok {
		info, _ := file.Stat()
		if null, err := os.Stat(os.DevNull); err == nil && os.SameFile(info, null) {
			return nil
		}
	}
	return a.stdin
}

// join connects a session to this program, and returns its exit as an exitStatus.
func (a *app) join(ctx context.Context, session *api.Session, how joining) error {
	stdout, stderr := a.stdout, a.stderr
	var captured api.Capture
	if a.json {
		stdout, stderr = captured.Writers()
	}
	exit, err := a.relay(ctx, session, how, stdout, stderr)
	switch {
	case errors.Is(err, errDetached):
		a.notef("")
		a.notef("Detached. The process goes on.")
		return nil
	case err != nil:
		return err
	case a.json:
		if err := printJSON(a, captured.Result(exit, api.EncodingText)); err != nil {
			return err
		}
	}
	return a.exitAs(exit)
}

func (a *app) exitAs(exit api.Exit) error {
	if exit.TimedOut {
		a.notef("rouse: the program was ended by its timeout")
	}
	return exitStatus(exit.ExitCode)
}

func (a *app) relay(ctx context.Context, session *api.Session, how joining, stdout, stderr io.Writer) (api.Exit, error) {
	defer session.Close()
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	// A job in the background then fails to read its terminal, and is not stopped for trying.
	signal.Ignore(syscall.SIGTTIN)

	signals := make(chan os.Signal, 8)
	defer signal.Stop(signals)
	for _, s := range []os.Signal{syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM, syscall.SIGUSR1, syscall.SIGUSR2} {
		if !signal.Ignored(s) {
			signal.Notify(signals, s)
		}
	}
	if how.onTerminal {
		signal.Notify(signals, syscall.SIGWINCH)
		if _, ok := a.screen(); ok {
			// The window may have changed during a wake, or be another than the process began with.
			_ = session.Resize(ctx, a.window())
		}
		if fd, typed := terminal(how.input); typed {
			restore, err := makeRaw(fd)
			if err != nil {
				return api.Exit{}, err
			}
			defer restore()
			if !how.ownsProcess {
				how.input = &untilDetach{keys: how.input}
			}
		}
	}
	go func() { end(a.forwardSignals(ctx, session, signals, how.ownsProcess)) }()
	if how.input != nil {
		// A read of stdin cannot be interrupted, so this may last until the program ends.
		go func() {
			if err := forwardInput(session, how.input); err != nil {
				end(err)
			}
		}()
	}
	return session.Wait(ctx, stdout, stderr)
}

// forwardSignals returns why the session should end.
func (a *app) forwardSignals(ctx context.Context, session *api.Session, signals <-chan os.Signal, ownsProcess bool) error {
	var interrupts int
	var since time.Time
	for {
		var got os.Signal
		select {
		case got = <-signals:
		case <-ctx.Done():
			return nil
		}
		switch {
		case got == syscall.SIGWINCH:
			_ = session.Resize(ctx, a.window())
			continue
		case !ownsProcess:
			return errDetached
		case got == syscall.SIGINT:
			if time.Since(since) > impatienceTime {
				interrupts, since = 0, time.Now()
			}
			if interrupts++; interrupts == impatience {
				return exitStatus(exitInterrupted)
			}
		}
		_ = session.Signal(ctx, unix.SignalName(got.(syscall.Signal)))
	}
}

// forwardInput fails only if the input does. A broken session shows in its Wait.
func forwardInput(session *api.Session, input io.Reader) error {
	buffer := make([]byte, api.MaxSessionInput)
	_, typed := terminal(input)
	for {
		n, err := input.Read(buffer)
		if _, broken := session.Write(buffer[:n]); broken != nil {
			return nil //nolint:nilerr // See above.
		}
		switch {
		case errors.Is(err, io.EOF), typed && errors.Is(err, syscall.EIO):
			_ = session.CloseWrite()
			return nil
		case err != nil:
			return fmt.Errorf("reading the input: %w", err)
		}
	}
}

// untilDetach fails with errDetached at the detach key.
type untilDetach struct{ keys io.Reader }

func (u *untilDetach) Read(p []byte) (int, error) {
	n, err := u.keys.Read(p)
	if at := bytes.IndexByte(p[:n], detachKey); at >= 0 {
		return at, errDetached
	}
	return n, err
}
