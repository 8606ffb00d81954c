package egress

import (
	"context"
	"errors"
	"maps"
	"net/netip"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/rouse-vm/rouse/egress/nic"
	"github.com/rouse-vm/rouse/egress/policy"
	"github.com/rouse-vm/rouse/internal/unixsock"
)

// sandbox is one guest's state, and the handler of its NIC. A parked one has no
// goroutine, socket or buffer.
type sandbox struct {
	d       *daemon
	id      string
	address netip.Addr
	current atomic.Pointer[policy.Peer]
	log     verdictLog

	flowRate, lookupRate *rate.Limiter
	lookups              atomic.Int32

	// attaching orders changes of NIC, and is taken before mu.
	attaching sync.Mutex
	socket    os.FileInfo // of the NIC's listener
	retired   bool

	mu     sync.Mutex
	nic    *nic.NIC
	parked bool
	// wanted is when a peer last found the sandbox parked, and then when that wake ended.
	wanted time.Time
	// flows has those that peers have opened to it too. They count only against their owner.
	flows       map[*flow]struct{}
	connections int
	udp         map[nic.Ends]*udpPath
	udpFlows    int
}

func newSandbox(d *daemon, id string, address netip.Addr) *sandbox {
	perSecond := func(n int) *rate.Limiter { return rate.NewLimiter(rate.Limit(n), n) }
	return &sandbox{d: d, id: id, address: address, flowRate: perSecond(d.Limits.FlowRate), lookupRate: perSecond(d.Limits.LookupRate)}
}

func (s *sandbox) peer() policy.Peer {
	if s == nil {
		return policy.Peer{}
	}
	return *s.current.Load()
}

func (s *sandbox) decide(flow policy.Flow) policy.Verdict {
	return policy.Decide(s.peer().Rules, flow, s.d)
}

// Address implements nic.Handler.
func (s *sandbox) Address() netip.Addr { return s.address }

// Dropped implements nic.Handler.
func (s *sandbox) Dropped(fault nic.Fault, to netip.Addr) {
	verdict := policy.Refusal(policy.ReasonMalformed, "a packet")
	switch fault {
	case nic.ForgedSource:
		verdict = policy.Refusal(policy.ReasonForgedSource, "")
	case nic.UnknownProtocol:
		verdict = policy.Refusal(policy.ReasonProtocol, "")
	}
	s.record(policy.Flow{Protocol: policy.Other, Address: to}, verdict)
}

func (s *sandbox) card() *nic.NIC {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.nic
}

func (s *sandbox) openFlows() []*flow {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Keys(s.flows))
}

func (s *sandbox) attach(ctx context.Context, path string) error {
	s.attaching.Lock()
	defer s.attaching.Unlock()
	socket, err := os.Stat(path)
	if err != nil {
		return err
	}
	if s.retired {
		return errors.New("the sandbox has been removed")
	}
	// Each VMM has a new socket file, though perhaps with an old inode number.
	if s.card() == nil || !os.SameFile(socket, s.socket) || !socket.ModTime().Equal(s.socket.ModTime()) {
		s.detach()
		conn, err := unixsock.Dial(ctx, path)
		if err != nil {
			return err
		}
		card := nic.New(conn, s, &s.d.traffic)
		s.mu.Lock()
		s.nic, s.socket = card, socket
		s.mu.Unlock()
		go s.serve(card, path)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.parked = false
	return nil
}

func (s *sandbox) serve(card *nic.NIC, path string) {
	err := card.Run()
	s.attaching.Lock()
	current := s.card() == card
	if current {
		s.detach()
	}
	s.attaching.Unlock()
	// A VMM whose last daemon died mid-frame sends the rest of that frame first.
	if current && errors.Is(err, nic.ErrFraming) {
		s.record(policy.Flow{Protocol: policy.Other}, policy.Refusal(policy.ReasonMalformed, "a frame"))
		time.Sleep(100 * time.Millisecond)
		if err := s.attach(context.Background(), path); err != nil {
			s.d.Log.Warn("could not attach a NIC again", "sandbox", s.id, "error", err)
		}
	}
}

// detach needs s.attaching.
func (s *sandbox) detach() {
	s.mu.Lock()
	card := s.nic
	s.nic = nil
	s.mu.Unlock()
	if card != nil {
		s.park()
		card.Close()
	}
}

// park spares the flows that wait for the sandbox, since they will wake it again.
func (s *sandbox) park() {
	awaited := false
	for _, f := range s.openFlows() {
		if f.owner != s && !f.granted.Load() {
			awaited = true
		} else {
			f.close()
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.parked = true
	if awaited {
		s.wanted = time.Now()
	}
	if len(s.flows) == 0 {
		s.flows, s.udp = nil, nil
	}
}

func (s *sandbox) retire() {
	s.attaching.Lock()
	defer s.attaching.Unlock()
	s.retired = true
	s.detach()
	for _, f := range s.openFlows() {
		f.close()
	}
}
