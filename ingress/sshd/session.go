package sshd

import (
	"context"
	"fmt"
	"io"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/rouse-vm/rouse/guest"
	"github.com/rouse-vm/rouse/guest/protocol"
)

const (
	// exitNotRun is the status that ssh itself gives for a failure of its own.
	exitNotRun = 255
	// maxEnvBytes bounds the variables that a client sets for one session.
	maxEnvBytes = 64 << 10
	// callLimit is how long a guest has to start, signal or resize a process.
	callLimit = time.Minute
	// sigPipe is Linux's number.
	sigPipe = 13
)

// session is one shell, command or SFTP server. Its requests are in RFC 4254, section 6.
type session struct {
	sandbox Sandbox
	channel ssh.Channel

	// Owned by serve.
	process  protocol.Process
	envBytes int
	running  *guest.Session

	// unread says that the client has nowhere to put more output.
	unread atomic.Bool
}

// serve answers requests until the channel closes, which ends the process.
func (s *session) serve(ctx context.Context, requests <-chan *ssh.Request) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	for request := range requests {
		login := loginOf(request)
		if login == nil || s.process.Login != nil {
			_ = request.Reply(s.adjust(ctx, request), nil)
			continue
		}
		// A refused request cannot say why, so a failure is told as a program's would be.
		_ = request.Reply(true, nil)
		s.start(ctx, login)
	}
}

// loginOf returns what a request asks to run, or nil.
func loginOf(request *ssh.Request) *protocol.Login {
	var what struct{ Text []byte }
	switch {
	case request.Type == "shell":
		return &protocol.Login{}
	case ssh.Unmarshal(request.Payload, &what) != nil:
		return nil
	case request.Type == "exec":
		return &protocol.Login{Script: what.Text}
	case request.Type == "subsystem" && string(what.Text) == "sftp":
		return &protocol.Login{SFTP: true}
	}
	return nil
}

// adjust carries out a request that starts nothing, and reports whether it could.
func (s *session) adjust(ctx context.Context, request *ssh.Request) bool {
	ctx, cancel := context.WithTimeout(ctx, callLimit)
	defer cancel()
	switch request.Type {
	case "env":
		var env struct{ Name, Value string }
		return ssh.Unmarshal(request.Payload, &env) == nil && s.setEnv(env.Name, env.Value)
	case "pty-req":
		var pty struct {
			Term                         string
			Columns, Rows, Width, Height uint32
			Modes                        string
		}
		if ssh.Unmarshal(request.Payload, &pty) != nil || s.process.Login != nil {
			return false
		}
		s.process.Terminal = window(pty.Columns, pty.Rows)
		return pty.Term == "" || s.setEnv("TERM", pty.Term)
	case "window-change":
		var size struct{ Columns, Rows, Width, Height uint32 }
		if ssh.Unmarshal(request.Payload, &size) != nil || s.process.Terminal == nil {
			return false
		}
		s.process.Terminal = window(size.Columns, size.Rows)
		return s.running == nil || s.running.Resize(ctx, *s.process.Terminal) == nil
	case "signal":
		var signal struct{ Name string }
		if ssh.Unmarshal(request.Payload, &signal) != nil || s.running == nil {
			return false
		}
		number, err := protocol.ParseSignal(signal.Name)
		return err == nil && s.running.Signal(ctx, number) == nil
	case "eow@openssh.com":
		s.unread.Store(true)
		return true
	}
	return false
}

func window(columns, rows uint32) *protocol.Window {
	return &protocol.Window{Columns: uint16(min(columns, 65535)), Rows: uint16(min(rows, 65535))}
}

func (s *session) setEnv(name, value string) bool {
	variable := name + "=" + value
	if s.process.Login != nil || name == "" || strings.Contains(name, "=") || strings.Contains(variable, "\x00") ||
		s.envBytes+len(variable) > maxEnvBytes {
		return false
	}
	s.envBytes += len(variable)
	s.process.Env = append(s.process.Env, variable)
	return true
}

func (s *session) start(ctx context.Context, login *protocol.Login) {
	if s.process.Login = login; login.SFTP {
		s.process.Env, s.process.Terminal = nil, nil
	}
	starting, cancel := context.WithTimeout(ctx, callLimit)
	defer cancel()
	running, err := s.sandbox.Exec(starting, s.process)
	if err != nil {
		go s.finish(protocol.Exit{}, err)
		return
	}
	s.running = running
	go func() {
		if _, err := io.Copy(running, s.channel); err == nil && ctx.Err() == nil {
			_ = running.CloseWrite()
		}
	}()
	go func() {
		defer running.Close()
		s.finish(running.Wait(ctx, &output{ctx: ctx, session: s, running: running}, s.channel.Stderr()))
	}()
}

// finish tells the client how its program ended, and closes the channel.
func (s *session) finish(exit protocol.Exit, err error) {
	if err != nil {
		exit.Code = exitNotRun
		fmt.Fprintf(s.channel.Stderr(), "rouse: %v\r\n", err)
	}
	_ = s.channel.CloseWrite()
	_, _ = s.channel.SendRequest("exit-status", false, ssh.Marshal(struct{ Status uint32 }{uint32(exit.Code)}))
	_ = s.channel.Close()
}

// output is a process's stdout. It acts as a pipe does once its reader has gone.
type output struct {
	ctx       context.Context
	session   *session
	running   *guest.Session
	signalled bool
}

func (o *output) Write(p []byte) (int, error) {
	if !o.session.unread.Load() {
		return o.session.channel.Write(p)
	}
	if o.signalled {
		return len(p), nil
	}
	o.signalled = true
	ctx, cancel := context.WithTimeout(o.ctx, callLimit)
	defer cancel()
	// The process may have ended already.
	_ = o.running.Signal(ctx, sigPipe)
	return len(p), nil
}
