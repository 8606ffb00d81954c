package egress

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/rpc"
	"slices"
	"sync"

	"github.com/rouse-vm/rouse/egress/control"
	"github.com/rouse-vm/rouse/egress/policy"
)

var errNoSession = errors.New("roused is not connected")

// session serves one control.Client, whose methods describe the exported ones here.
type session struct {
	d    *daemon
	conn net.Conn
	ctx  context.Context
	end  context.CancelFunc

	mu      sync.Mutex
	asks    []control.Ask
	asked   chan struct{}
	tickets uint64
	waiting map[uint64]chan<- control.Grant
}

// watchedConn tells of its end, since net/rpc first waits for calls that wait for just that.
type watchedConn struct {
	net.Conn
	end context.CancelFunc
}

func (c watchedConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if err != nil {
		c.end()
	}
	return n, err
}

func (d *daemon) serveSession(ctx context.Context, conn net.Conn) {
	s := &session{d: d, conn: conn, asked: make(chan struct{}, 1), waiting: map[uint64]chan<- control.Grant{}}
	s.ctx, s.end = context.WithCancel(ctx)
	defer s.end()
	context.AfterFunc(s.ctx, func() { conn.Close() })
	server := rpc.NewServer()
	if err := server.RegisterName(control.Service, s); err != nil {
		panic(err)
	}
	server.ServeConn(watchedConn{conn, s.end})
}

func (s *session) Hello(version int, _ *control.None) error {
	if version != control.Version {
		return fmt.Errorf("rouse-egress speaks version %d of the control protocol, and roused version %d; install both from one release", control.Version, version)
	}
	return s.change(func() error {
		if old := s.d.session.Swap(s); old != nil && old != s {
			old.end()
		}
		return nil
	})
}

// change keeps a call that roused has given up on from undoing what a later session says.
func (s *session) change(do func() error) error {
	s.d.changing.Lock()
	defer s.d.changing.Unlock()
	if s.ctx.Err() != nil {
		// An answer would be taken for a refusal.
		s.conn.Close()
		return errNoSession
	}
	return do()
}

func (s *session) Replace(all []control.Sandbox, _ *control.None) error {
	return s.change(func() error { return s.replace(all) })
}

// replace goes on past a sandbox that it must refuse, which is left with no network.
func (s *session) replace(all []control.Sandbox) error {
	wanted := map[string]control.Sandbox{}
	for _, given := range all {
		wanted[given.ID] = given
	}
	for _, old := range s.d.all() {
		if wanted[old.id].Address != old.address {
			s.d.remove(old.id)
		}
	}
	var failures []error
	for _, given := range all {
		if _, err := s.d.put(given); err != nil {
			s.d.remove(given.ID)
			failures = append(failures, err)
		}
	}
	for _, given := range all {
		if given.NIC == "" {
			continue
		}
		if err := s.attach(given.ID, given.NIC); err != nil {
			s.d.Log.Debug("could not attach a NIC", "sandbox", given.ID, "error", err)
		}
	}
	return errors.Join(failures...)
}

func (s *session) Put(given control.Sandbox, _ *control.None) error {
	return s.change(func() error {
		sandbox, err := s.d.put(given)
		if err != nil || given.NIC == "" {
			return err
		}
		return sandbox.attach(s.ctx, given.NIC)
	})
}

func (s *session) Remove(id string, _ *control.None) error {
	return s.change(func() error {
		s.d.remove(id)
		return nil
	})
}

func (s *session) Attach(a control.Attachment, _ *control.None) error {
	return s.change(func() error { return s.attach(a.ID, a.NIC) })
}

func (s *session) attach(id, path string) error {
	sandbox, err := s.d.known(id)
	if err != nil {
		return err
	}
	return sandbox.attach(s.ctx, path)
}

func (s *session) Park(id string, _ *control.None) error {
	return s.change(func() error {
		sandbox, err := s.d.known(id)
		if err == nil {
			sandbox.park()
		}
		return err
	})
}

func (s *session) Log(id string, entries *[]control.Entry) error {
	sandbox, err := s.d.known(id)
	if err == nil {
		*entries = sandbox.log.read()
	}
	return err
}

func (s *session) Check(q control.Question, verdict *policy.Verdict) error {
	sandbox, err := s.d.known(q.ID)
	if err == nil {
		*verdict = sandbox.decide(q.Flow)
	}
	return err
}

func (s *session) Stats(_ control.None, stats *control.Stats) error {
	d := s.d
	*stats = control.Stats{
		Verdicts: d.verdicts.read(),
		BytesOut: d.traffic.FromGuest.Load(), BytesIn: d.traffic.ToGuest.Load(),
		CacheHits: d.cacheHits.Load(), CacheMisses: d.cacheMisses.Load(),
	}
	for _, sandbox := range d.all() {
		sandbox.mu.Lock()
		if sandbox.nic != nil {
			stats.Attached++
		}
		stats.Flows += sandbox.connections + sandbox.udpFlows
		sandbox.mu.Unlock()
	}
	return nil
}

func (s *session) Asks(_ control.None, asks *[]control.Ask) error {
	select {
	case <-s.asked:
	case <-s.ctx.Done():
		return errNoSession
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	*asks, s.asks = s.asks, nil
	return nil
}

func (s *session) Grant(grant control.Grant, _ *control.None) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if waiter, ok := s.waiting[grant.Ticket]; ok {
		delete(s.waiting, grant.Ticket)
		waiter <- grant
	}
	return nil
}

// ask needs s.mu.
func (s *session) ask(ask control.Ask) {
	s.asks = append(s.asks, ask)
	select {
	case s.asked <- struct{}{}:
	default:
	}
}

// request asks roused to hold a sandbox, until release is called.
func (s *session) request(id string) (granted <-chan control.Grant, release func()) {
	waiter := make(chan control.Grant, 1)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.tickets++
	take := control.Ask{Ticket: s.tickets, ID: id}
	s.waiting[take.Ticket] = waiter
	s.ask(take)
	return waiter, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.waiting, take.Ticket)
		// Taking back what roused has not read keeps the queue bounded while it is stuck.
		if unread := slices.Index(s.asks, take); unread >= 0 {
			s.asks = slices.Delete(s.asks, unread, unread+1)
		} else {
			s.ask(control.Ask{Ticket: take.Ticket})
		}
	}
}
