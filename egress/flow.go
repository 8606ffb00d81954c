package egress

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rouse-vm/rouse/egress/nic"
	"github.com/rouse-vm/rouse/egress/policy"
)

// flow is a TCP connection or a pair of UDP ports, from its first packet on. It
// owns all that is opened for it, so that closing it is all that a policy
// write, a park or the idle sweep has to do.
type flow struct {
	owner *sandbox
	// peer is the sandbox at the other end, if one is.
	peer *sandbox
	nic.Ends
	protocol policy.Protocol
	// tight says that it has small buffers, since its owner has many connections.
	tight bool
	// ctx ends with the flow.
	ctx    context.Context
	cancel context.CancelFunc
	// active is when a byte last moved, counted from the daemon's start.
	active atomic.Int64
	// granted says that peer is awake and held.
	granted atomic.Bool

	mu sync.Mutex
	// target and action are the last question that the flow asked, and its answer.
	target  policy.Flow
	action  policy.Action
	closers []func()
	closed  bool
}

// open judges and logs a first packet. It returns no flow if that is refused.
func (s *sandbox) open(protocol policy.Protocol, ends nic.Ends) (*flow, policy.Verdict) {
	target := policy.Flow{Protocol: protocol, Address: ends.Remote.Addr(), Port: ends.Remote.Port()}
	f := &flow{owner: s, Ends: ends, protocol: protocol}
	if target.Port != policy.PortDNS {
		f.peer = find(s.d, s.d.byAddress, target.Address)
	}
	f.ctx, f.cancel = context.WithCancel(context.Background())
	f.touch()
	verdict, listed := s.enlist(f)
	if listed {
		verdict = f.ask(target)
	}
	if verdict.Reason == policy.ReasonPeer && f.peer == nil {
		verdict = policy.Refusal(policy.ReasonNoSuchPeer, "")
	}
	// Names are logged in the place of the resolver and the proxy that read them.
	if verdict.Action != policy.Depends && verdict.Reason != policy.ReasonResolver {
		s.record(target, verdict)
	}
	if f.peer != nil && (verdict.Reason == policy.ReasonPeer || verdict.Reason == policy.ReasonPeerRefuses) {
		f.peer.recordInbound(policy.Flow{Protocol: protocol, Address: s.address, Port: target.Port}, verdict)
	}
	if verdict.Action == policy.Deny {
		f.close()
		return nil, verdict
	}
	return f, verdict
}

func overLimit(limit int, what string) policy.Verdict {
	return policy.Refusal(policy.ReasonLimit, fmt.Sprint(limit, " ", what))
}

// enlist applies the limits. They come before the verdict, which may cost a question to the kernel.
func (s *sandbox) enlist(f *flow) (refusal policy.Verdict, ok bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	s.mu.Lock()
	switch {
	case s.nic == nil:
		refusal = policy.Refusal(policy.ReasonUnreachable, "the sandbox has stopped")
	case f.protocol == policy.TCP && s.connections >= s.d.Limits.Connections:
		refusal = overLimit(s.d.Limits.Connections, "open connections")
	case !s.flowRate.Allow():
		refusal = overLimit(s.d.Limits.FlowRate, "new flows a second")
	default:
		ok, f.tight = true, s.connections >= s.d.Limits.RoomyConnections
		s.add(f)
	}
	s.mu.Unlock()
	if ok && f.peer != nil && f.peer != s {
		f.peer.mu.Lock()
		f.peer.add(f)
		f.peer.mu.Unlock()
	}
	return refusal, ok
}

func (s *sandbox) add(f *flow) {
	if s.flows == nil {
		s.flows = map[*flow]struct{}{}
	}
	s.flows[f] = struct{}{}
	s.count(f, 1)
}

func (s *sandbox) drop(f *flow) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, listed := s.flows[f]; listed {
		delete(s.flows, f)
		s.count(f, -1)
	}
}

func (s *sandbox) count(f *flow, change int) {
	switch {
	case f.owner != s:
	case f.protocol == policy.TCP:
		s.connections += change
	default:
		s.udpFlows += change
	}
}

// ask judges target. Unless it is denied, later policies are held against it.
func (f *flow) ask(target policy.Flow) policy.Verdict {
	f.mu.Lock()
	defer f.mu.Unlock()
	verdict := f.owner.decide(target)
	if verdict.Action != policy.Deny {
		f.target, f.action = target, verdict.Action
	}
	return verdict
}

// review closes the flow if the policies now in force would not let it be as it is.
func (f *flow) review() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.closed || f.action == "" {
		return
	}
	verdict := f.owner.decide(f.target)
	if verdict.Action == policy.Allow || verdict.Action == f.action {
		return
	}
	// It may depend on a name that was never read.
	verdict.Action = policy.Deny
	f.owner.record(f.target, verdict)
	f.closeLocked()
}

// own has the flow's end call closer, which happens at once if it has ended.
// closer must not wait for anything that needs f.mu.
func (f *flow) own(closer func()) (open bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.closed {
		closer()
		return false
	}
	f.closers = append(f.closers, closer)
	return true
}

// close resets whatever is still open. When it returns, no more bytes pass.
func (f *flow) close() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.closeLocked()
}

func (f *flow) closeLocked() {
	if f.closed {
		return
	}
	f.closed = true
	f.cancel()
	for _, closer := range slices.Backward(f.closers) {
		closer()
	}
	f.closers = nil
	f.owner.drop(f)
	if f.peer != nil {
		f.peer.drop(f)
	}
}

func (f *flow) touch() { f.active.Store(int64(time.Since(f.owner.d.started))) }

func (f *flow) closeIfIdle() {
	d := f.owner.d
	limit := d.Limits.IdleTCP
	if f.protocol == policy.UDP {
		limit = d.Limits.IdleUDP
	}
	if time.Since(d.started)-time.Duration(f.active.Load()) > limit {
		f.close()
	}
}

// fail logs why a flow that the policy allows came to nothing.
func (f *flow) fail(cause error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if !f.closed {
		f.owner.record(f.target, policy.Refusal(policy.ReasonUnreachable, cause.Error()))
	}
}
