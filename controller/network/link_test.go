package network

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/rpc"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/egress/control"
)

// fakeDaemon notes its calls. It answers none while stalled is locked.
type fakeDaemon struct {
	t        *testing.T
	socket   string
	stalled  sync.Mutex
	kill     func()
	attached int

	mu    sync.Mutex
	calls []string
}

func (d *fakeDaemon) start() {
	listener, err := net.Listen("unix", d.socket)
	if err != nil {
		d.t.Fatal(err)
	}
	ctx, cancel := context.WithCancel(d.t.Context())
	d.kill = func() { _ = listener.Close(); cancel() }
	d.t.Cleanup(d.kill)
	server := rpc.NewServer()
	_ = server.RegisterName(control.Service, fakeSession{d, ctx.Done()})
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			context.AfterFunc(ctx, func() { _ = conn.Close() })
			go server.ServeConn(conn)
		}
	}()
}

func (d *fakeDaemon) note(format string, args ...any) error {
	d.stalled.Lock()
	defer d.stalled.Unlock()
	d.mu.Lock()
	defer d.mu.Unlock()
	call := fmt.Sprintf(format, args...)
	if d.calls = append(d.calls, call); strings.Contains(call, "bad") {
		return errors.New("no")
	}
	return nil
}

// want compares the calls since the last look.
func (d *fakeDaemon) want(calls ...string) {
	d.t.Helper()
	d.mu.Lock()
	defer d.mu.Unlock()
	if !slices.Equal(d.calls, calls) {
		d.t.Errorf("the daemon had %q, want %q", d.calls, calls)
	}
	d.calls = nil
}

type fakeSession struct {
	d     *fakeDaemon
	ended <-chan struct{}
}

type none = control.None

func (fakeSession) Hello(int, *none) error            { return nil }
func (s fakeSession) Asks(none, *[]control.Ask) error { <-s.ended; return errors.New("ended") }
func (s fakeSession) Park(id string, _ *none) error   { return s.d.note("park %s", id) }
func (s fakeSession) Remove(id string, _ *none) error { return s.d.note("remove %s", id) }

func (s fakeSession) Stats(_ none, stats *control.Stats) error {
	stats.Attached = s.d.attached
	return nil
}

func (s fakeSession) Put(sb control.Sandbox, _ *none) error {
	return s.d.note("put %s=%s%s", sb.ID, sb.Name, sb.NIC)
}

func (s fakeSession) Attach(a control.Attachment, _ *none) error {
	return s.d.note("attach %s%s", a.ID, a.NIC)
}

func (s fakeSession) Replace(all []control.Sandbox, _ *none) error {
	var words []string
	for _, sb := range all {
		words = append(words, sb.ID+"="+sb.Name+sb.NIC)
	}
	slices.Sort(words)
	return s.d.note("replace %v", words)
}

type rig struct {
	*Link
	*fakeDaemon
}

// newRig has a link in session with a daemon that knows of the sandbox a.
func newRig(t *testing.T) rig {
	t.Helper()
	d := &fakeDaemon{t: t, socket: filepath.Join(t.TempDir(), "s")}
	r := rig{NewLink(Daemon{Socket: d.socket}, slog.New(slog.DiscardHandler)), d}
	r.start()
	r.put("a", "first")
	r.Start(nil, func(context.Context) { _ = d.note("hang up") })
	t.Cleanup(r.Close)
	r.settle("a")
	r.want("hang up", "replace [a=first]")
	return r
}

func (r rig) put(id, name string) { r.Put(control.Sandbox{ID: id, Name: name}) }

func (r rig) settle(id string) {
	r.t.Helper()
	if err := r.Settle(r.t.Context(), id); err != nil {
		r.t.Fatal(err)
	}
}

func (r rig) await(what string, check func() bool) {
	r.t.Helper()
	for start := time.Now(); !check(); time.Sleep(time.Millisecond) {
		if time.Since(start) > time.Minute {
			r.t.Fatalf("gave up waiting until %s", what)
		}
	}
}

func (r rig) isLate() bool {
	r.Link.mu.Lock()
	defer r.Link.mu.Unlock()
	return r.late
}

// stall leaves the daemon stuck in a call about another sandbox.
func (r rig) stall() {
	r.stalled.Lock()
	r.put("other", "")
	r.await("the call has begun", func() bool {
		r.Link.mu.Lock()
		defer r.Link.mu.Unlock()
		return r.queue[0].started
	})
}

func TestAStalledDaemonStopsNoStartAndThenGetsTheNewestStateInOrder(t *testing.T) {
	r := newRig(t)
	r.stall()
	r.Park("a")
	r.Attach(t.Context(), "a", "/nic", false)
	if !r.isLate() {
		t.Error("the next start would wait as well")
	}
	for i := range 1000 {
		r.put("a", fmt.Sprint("name", i))
	}
	short, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	if err := r.Settle(short, "a"); err == nil {
		t.Error("a write settled that the daemon has not seen")
	}
	r.stalled.Unlock()
	r.settle("a")
	r.want("put other=", "put a=name999", "park a", "attach a/nic")
	if r.isLate() {
		t.Error("starts no longer wait")
	}
}

func TestAWarmStartWaitsOnlyForAChangeThatIsNotYetInForce(t *testing.T) {
	r := newRig(t)
	r.Attach(t.Context(), "a", "/nic", false)
	r.Park("a")
	r.settle("a")
	r.stall()
	if r.Attach(t.Context(), "a", "/nic", true); r.isLate() {
		t.Error("it waited for nothing")
	}
	r.put("a", "second")
	if r.Attach(t.Context(), "a", "/nic", true); !r.isLate() {
		t.Error("it did not wait for its policy")
	}
	r.stalled.Unlock()
}

func TestANewDaemonIsToldAllThatChangedWhileThereWasNone(t *testing.T) {
	r := newRig(t)
	r.Attach(t.Context(), "a", "/nic", false)
	r.put("b", "gone")
	r.settle("b")
	r.want("attach a/nic", "put b=gone")

	r.kill()
	r.await("it is down", func() bool { return r.Status() == api.EgressDown })
	r.Remove("b")
	r.put("a", "second")
	r.put("c", "new")
	r.Attach(t.Context(), "c", "/other", false)
	r.settle("a")
	if _, err := r.Log(t.Context(), "a"); api.CodeOf(err) != api.CodeUnavailable {
		t.Errorf("the log gave %v", err)
	}
	r.start()
	r.await("it is up", func() bool { return r.Status() == api.EgressUp })
	r.want("hang up", "replace [a=second/nic c=new/other]")
}

func TestASandboxWhosePolicyIsRefusedLosesItsOldOne(t *testing.T) {
	r := newRig(t)
	r.put("a", "bad")
	if err := r.Settle(t.Context(), "a"); err == nil {
		t.Error("the write settled")
	}
	r.put("b", "fine")
	r.Attach(t.Context(), "b", "/bad", false)
	r.settle("b")
	r.want("put a=bad", "remove a", "put b=fine", "attach b/bad")
}

func TestASandboxThatANewDaemonRefusesCostsTheOthersNothing(t *testing.T) {
	r := newRig(t)
	r.kill()
	r.await("it is down", func() bool { return r.Status() == api.EgressDown })
	r.put("b", "bad")
	r.start()
	r.put("a", "second")
	r.settle("a")
	r.await("it is up", func() bool { return r.Status() == api.EgressUp })
}

func TestGuestsOfADaemonThatLivedOnKeepTheirConnections(t *testing.T) {
	d := &fakeDaemon{t: t, socket: filepath.Join(t.TempDir(), "s"), attached: 1}
	d.start()
	r := rig{NewLink(Daemon{Socket: d.socket}, slog.New(slog.DiscardHandler)), d}
	r.put("a", "first")
	if r.Start(nil, func(context.Context) { _ = d.note("hang up") }) {
		t.Error("their connections count as lost")
	}
	defer r.Close()
	r.settle("a")
	r.want("replace [a=first]")
}

func TestAWriteThatNoDaemonConfirmsSaysSo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		link := NewLink(Daemon{Socket: "never dialled"}, slog.New(slog.DiscardHandler))
		link.Put(control.Sandbox{ID: "a"})
		start := time.Now()
		if link.Attach(t.Context(), "a", "/nic", false); time.Since(start) > 0 {
			t.Errorf("a start waited %s", time.Since(start))
		}
		if err := link.Settle(t.Context(), "a"); api.CodeOf(err) != api.CodeUnavailable || time.Since(start) != settleLimit {
			t.Errorf("after %s it gave %v", time.Since(start), err)
		}
	})
}

func TestANICThatCannotBeReachedIsTriedAgainUntilItsGuestParks(t *testing.T) {
	r := newRig(t)
	r.Attach(t.Context(), "a", "/bad", false)
	r.await("it is tried again", func() bool {
		r.fakeDaemon.mu.Lock()
		defer r.fakeDaemon.mu.Unlock()
		return len(r.calls) > 1 && r.calls[1] == "attach a/bad"
	})
	r.Park("a")
	r.settle("a")
	r.Link.mu.Lock()
	defer r.Link.mu.Unlock()
	if len(r.unattached) > 0 {
		t.Error("it would be tried while it is parked")
	}
}

func TestAMissingSocketConfirmsNoWriteWhileItsDaemonCouldRun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		link := NewLink(Daemon{Socket: filepath.Join(t.TempDir(), "deleted")}, slog.New(slog.DiscardHandler))
		link.Put(control.Sandbox{ID: "a"})
		start := time.Now()
		link.Start(nil, nil)
		defer link.Close()
		if err := link.Settle(t.Context(), "a"); err != nil || time.Since(start) <= control.OrphanTime {
			t.Errorf("after %s it gave %v", time.Since(start), err)
		}
	})
}
