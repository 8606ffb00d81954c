package egress_test

import (
	"errors"
	"fmt"
	"net"
	"testing"
	"time"

	"github.com/miekg/dns"
	"gvisor.dev/gvisor/pkg/tcpip/header"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/egress"
	"github.com/rouse-vm/rouse/egress/nic"
	"github.com/rouse-vm/rouse/egress/policy"
)

var (
	toPeers   = api.NetworkPolicy{AllowOut: []string{subnet.String()}}
	fromPeers = api.NetworkPolicy{AllowIn: []string{subnet.String()}}
)

func (r *rig) wantHolds(want int32) {
	r.t.Helper()
	eventually(r.t, fmt.Sprint("there are ", want, " holds"), func() bool { return r.holds.Load() == want })
}

func TestSandboxesMeetOnlyWhenBothAgree(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	app, db := r.guest("app", toPeers), r.guest("db", api.NetworkPolicy{})
	db.listen(5432, func(conn net.Conn) { fmt.Fprint(conn, conn.RemoteAddr()) })
	db.echoUDP(7)
	r.wake.Store(new(func(string) error {
		t.Error("a refused connection asked for a wake")
		return errors.New("refused")
	}))
	apart := func() {
		t.Helper()
		wantRefused(t, app, db.at(5432))
		send(t, app.udp(db.at(7)), "ping")
		wantICMP(t, app, header.ICMPv4PortUnreachable, db.Address)
		if reply := app.lookup("db.internal", dns.TypeA); reply.Rcode != dns.RcodeNameError {
			t.Fatalf("got %v", reply)
		}
	}
	apart()
	if entry := r.logged(db, policy.ReasonPeerRefuses); !entry.Inbound || entry.Address != app.Address {
		t.Errorf("the receiver logged %+v", entry)
	}
	r.put(db, fromPeers)
	r.put(app, everywhere)
	apart()

	r.wake.Store(nil)
	r.put(app, toPeers)
	if reply := app.lookup("DB.internal", dns.TypeA); len(reply.Answer) != 1 || reply.Answer[0].(*dns.A).A.String() != db.Address.String() {
		t.Fatalf("got %v", reply)
	}
	expect(t, app.connect(db.at(5432)), app.Address.String()+":")
	echoes(t, app.udp(db.at(7)))
	wantRefused(t, app, db.at(5433))
	wantRefused(t, db, app.at(5432))
	wantSeen(t, r.upstreamSaw())

	if reply := app.lookup(db.ID+".internal", dns.TypeA); len(reply.Answer) != 1 {
		t.Fatalf("by its ID, got %v", reply)
	}
	db.Name = "store"
	r.put(db, fromPeers)
	if old, renamed := app.lookup("db.internal", dns.TypeA), app.lookup("store.internal", dns.TypeA); len(old.Answer) != 0 || len(renamed.Answer) != 1 {
		t.Fatalf("after a rename, got %v and %v", old, renamed)
	}
}

func TestAConnectionWakesItsReceiverAndHoldsItUntilItEnds(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	app, db := r.guest("app", toPeers), r.parked("db", fromPeers, nic.MTU)
	r.wake.Store(new(func(string) error { return errors.New("no room") }))
	wantRefused(t, app, db.at(5432))
	if entry := r.logged(app, policy.ReasonUnreachable); entry.Rule != "no room" {
		t.Errorf("logged %+v", entry)
	}

	r.wake.Store(new(func(id string) error { return r.client.Attach(t.Context(), id, db.NIC) }))
	connected := make(chan net.Conn, 1)
	go func() {
		if conn, err := app.dial(db.at(5432)); err == nil {
			connected <- conn
		}
	}()
	// As after a cold boot, the port opens only after the first try.
	eventually(t, "the receiver refuses", func() bool { return db.stack.Stats().TCP.ResetsSent.Value() > 0 })
	db.listen(5432, echo)
	conn := next(t, connected)
	echoes(t, conn)
	r.wantHolds(1)
	conn.Close()
	r.wantHolds(0)
	r.drained()
}

func TestASlowWakeLeavesThePortItsTimeToOpen(t *testing.T) {
	t.Parallel()
	const listenTime = time.Second
	r := newRig(t, func(l *egress.Limits) { l.ListenTime = listenTime })
	app, db := r.guest("app", toPeers), r.parked("db", fromPeers, nic.MTU)
	r.wake.Store(new(func(id string) error {
		time.Sleep(listenTime)
		return r.client.Attach(t.Context(), id, db.NIC)
	}))
	start := time.Now()
	wantRefused(t, app, db.at(5432))
	if waited := time.Since(start); waited < 2*listenTime {
		t.Errorf("it gave up after %s", waited)
	}
}

func TestAConnectionWaitsThroughItsReceiversPark(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	app, db := r.guest("app", toPeers), r.guest("db", fromPeers)
	db.listen(7, echo)
	r.wake.Store(new(func(id string) error {
		return errors.Join(r.client.Park(t.Context(), id), r.client.Attach(t.Context(), id, db.NIC))
	}))
	echoes(t, app.connect(db.at(7)))
}

func TestADatagramWaitsForItsReceiverToWake(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	app, db := r.guest("app", toPeers), r.guest("db", fromPeers)
	db.echoUDP(7)
	awake := make(chan struct{})
	r.wake.Store(new(func(string) error {
		select {
		case <-awake:
			return nil
		case <-t.Context().Done():
			return t.Context().Err()
		}
	}))
	conn := app.udp(db.at(7))
	send(t, conn, "one")
	send(t, conn, "two")
	app.lookup("db.internal", dns.TypeA)
	close(awake)
	expect(t, conn, "onetwo")
	r.wantHolds(1)
}

func TestAConnectionBetweenSandboxesEndsWithWhatItRestsOn(t *testing.T) {
	t.Parallel()
	for name, end := range map[string]func(r *rig, app, db *guest){
		"the sender's policy":   func(r *rig, app, _ *guest) { r.put(app, everywhere) },
		"the receiver's policy": func(r *rig, _, db *guest) { r.put(db, api.NetworkPolicy{}) },
		"the sender's park":     func(r *rig, app, _ *guest) { must(r.t, r.client.Park(r.t.Context(), app.ID)) },
		"the receiver's VMM":    func(_ *rig, _, db *guest) { db.connection().Close() },
		"the receiver":          func(r *rig, _, db *guest) { must(r.t, r.client.Remove(r.t.Context(), db.ID)) },
		"the session":           func(r *rig, _, _ *guest) { r.client.Close() },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			app, db := r.guest("app", toPeers), r.guest("db", fromPeers)
			db.listen(7, echo)
			db.echoUDP(7)
			conn := app.connect(db.at(7))
			echoes(t, conn)
			echoes(t, app.udp(db.at(7)))
			r.wantHolds(2)
			end(r, app, db)
			wantReset(t, conn)
			r.wantHolds(0)
		})
	}
}

func TestHoldsAreReleasedWhenTheDaemonEnds(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	app, db := r.guest("app", toPeers), r.guest("db", fromPeers)
	db.listen(7, echo)
	echoes(t, app.connect(db.at(7)))
	r.stop()
	next(t, r.client.Done())
	if holds := r.holds.Load(); holds != 0 {
		t.Errorf("%d holds are left", holds)
	}
}
