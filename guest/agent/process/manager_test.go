package process

import (
	"bytes"
	"context"
	"errors"
	"io"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/rouse-vm/rouse/guest"
	"github.com/rouse-vm/rouse/guest/guesttest"
	"github.com/rouse-vm/rouse/guest/protocol"
)

// rig is a Manager that runs programs of this machine, and a client of it.
type rig struct {
	*guest.Client
	t       *testing.T
	ctx     context.Context
	manager *Manager
	dir     string
}

func newRig(t *testing.T) *rig {
	t.Helper()
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	t.Cleanup(cancel)
	r := &rig{t: t, ctx: ctx, dir: t.TempDir()}
	r.manager = New(Config{SecretsDir: r.dir + "/secrets"})
	t.Cleanup(func() { r.check(r.manager.Close()) })
	server := new(protocol.Server)
	r.manager.Register(server)
	r.Client = guesttest.Connect(t, server)
	return r
}

func (r *rig) check(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) eventually(what string, ready func() bool) {
	r.t.Helper()
	for !ready() {
		if r.ctx.Err() != nil {
			r.t.Fatalf("gave up waiting until %s", what)
		}
		time.Sleep(5 * time.Millisecond)
	}
}

func (r *rig) wantFault(err error, fault protocol.Fault, text string) {
	r.t.Helper()
	if refusal, ok := errors.AsType[*protocol.Error](err); !ok || refusal.Fault != fault || !strings.Contains(refusal.Message, text) {
		r.t.Errorf("got %v, want fault %d with %q", err, fault, text)
	}
}

func sh(script string) []string { return []string{"sh", "-c", script} }

// output may be read while it is written.
type output struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (o *output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.Write(p)
}

func (o *output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.String()
}

// running is a session whose output is being collected.
type running struct {
	*guest.Session
	rig            *rig
	stdout, stderr output
	ended          chan struct{}
	exit           protocol.Exit
	err            error
}

func (r *rig) collect(session *guest.Session, err error) *running {
	r.t.Helper()
	r.check(err)
	s := &running{Session: session, rig: r, ended: make(chan struct{})}
	go func() {
		defer close(s.ended)
		defer session.Close()
		s.exit, s.err = session.Wait(r.ctx, &s.stdout, &s.stderr)
	}()
	return s
}

func (r *rig) exec(process protocol.Process) *running {
	r.t.Helper()
	return r.collect(r.Exec(r.ctx, process))
}

func (s *running) say(text string) {
	s.rig.t.Helper()
	_, err := io.WriteString(s, text)
	s.rig.check(err)
}

func (s *running) expect(text string) {
	s.rig.t.Helper()
	s.rig.eventually("the output has "+text, func() bool { return strings.Contains(s.stdout.String(), text) })
}

// finish waits for an exit, and returns stdout.
func (s *running) finish(want protocol.Exit) string {
	s.rig.t.Helper()
	if <-s.ended; s.err != nil || s.exit != want {
		s.rig.t.Fatalf("got %+v, %v, want %+v; output %.200q %.200q", s.exit, s.err, want, s.stdout.String(), s.stderr.String())
	}
	return s.stdout.String()
}

// news pulls all that the agent holds of one process.
func (r *rig) news(id string) guest.News {
	r.t.Helper()
	_, news, err := r.Pull(r.ctx, protocol.Pull{Cursors: []protocol.Cursor{{ID: id}}})
	r.check(err)
	return news[0]
}

func TestNothingStartsWhileTheSandboxIsFrozen(t *testing.T) {
	r := newRig(t)
	r.check(r.manager.SetFrozen(true, func() error { return nil }))
	soon, cancel := context.WithTimeout(r.ctx, 50*time.Millisecond)
	defer cancel()
	if _, err := r.Exec(soon, protocol.Process{Args: []string{"true"}}); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("an exec gave %v", err)
	}
	r.news(protocol.MainID)
	r.check(r.manager.SetFrozen(false, func() error { return nil }))
	r.exec(protocol.Process{Args: []string{"true"}}).finish(protocol.Exit{})
}
