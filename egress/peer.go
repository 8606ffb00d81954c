package egress

import (
	"bytes"
	"context"
	"errors"
	"sync"
	"syscall"
	"time"

	"github.com/rouse-vm/rouse/egress/nic"
)

// holdPeer wakes the flow's receiver, and keeps it active until the flow ends.
// The flow ends with the session, since roused would no longer count it as work.
func (f *flow) holdPeer() (*nic.NIC, error) {
	session := f.owner.d.session.Load()
	if session == nil || session.ctx.Err() != nil {
		return nil, errNoSession
	}
	asked := time.Now()
	f.peer.mu.Lock()
	if f.peer.parked || f.peer.nic == nil {
		f.peer.wanted = time.Now()
	}
	f.peer.mu.Unlock()

	granted, release := session.request(f.peer.id)
	stop := context.AfterFunc(session.ctx, f.close)
	f.own(func() {
		stop()
		release()
	})
	ctx, cancel := context.WithTimeout(f.ctx, wakeTime)
	defer cancel()
	select {
	case <-ctx.Done():
		return nil, errors.New("the receiver did not wake in time")
	case grant := <-granted:
		if grant.Failure != "" {
			return nil, errors.New(grant.Failure)
		}
	}
	f.granted.Store(true)
	f.peer.mu.Lock()
	defer f.peer.mu.Unlock()
	if !f.peer.wanted.Before(asked) {
		f.peer.wanted = time.Now()
	}
	if f.peer.nic == nil {
		return nil, errors.New("the receiver's NIC is not attached")
	}
	return f.peer.nic, nil
}

// justWoken reports whether a port that refuses may still be about to open.
func (s *sandbox) justWoken() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return time.Since(s.wanted) < s.d.Limits.ListenTime
}

// dialPeer connects to the receiver from the sender's address. One that was woken
// for a peer may have booted cold, so its port is given time to open.
func (f *flow) dialPeer() (*nic.Conn, error) {
	card, err := f.holdPeer()
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(f.ctx, f.owner.d.Limits.ListenTime+dialTime)
	defer cancel()
	for pause := 10 * time.Millisecond; ; pause = min(2*pause, 250*time.Millisecond) {
		conn, err := card.Dial(ctx, f.owner.address, f.Remote.Port())
		if err == nil {
			f.own(conn.Reset)
			return conn, nil
		}
		if !errors.Is(err, syscall.ECONNREFUSED) || !f.peer.justWoken() {
			return nil, err
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return nil, err
		}
	}
}

// maxWaiting bounds the bytes of a flow's datagrams that wait for a peer to wake.
const maxWaiting = 64 << 10

// udpPeer joins two guests' ports.
type udpPeer struct {
	flow   *flow
	sender *nic.NIC

	mu       sync.Mutex
	receiver *nic.NIC // nil until it is awake
	waiting  [][]byte
	bytes    int
	closed   bool
}

func (u *udpPeer) reversed() nic.Ends { return nic.Ends{Guest: u.flow.Remote, Remote: u.flow.Guest} }

func (u *udpPeer) connect() {
	f := u.flow
	receiver, err := f.holdPeer()
	if err != nil {
		f.fail(err)
		f.close()
		u.sender.RefuseUDP(f.Ends)
		return
	}
	f.own(func() {
		u.mu.Lock()
		defer u.mu.Unlock()
		u.closed = true
	})
	f.peer.addPath(u.reversed(), &udpPath{f, u.reply})
	u.mu.Lock()
	defer u.mu.Unlock()
	if !u.closed {
		for _, payload := range u.waiting {
			receiver.SendUDP(u.reversed(), payload)
		}
	}
	u.receiver, u.waiting = receiver, nil
}

func (u *udpPeer) send(d nic.Datagram) {
	u.mu.Lock()
	defer u.mu.Unlock()
	switch {
	case u.closed:
	case u.receiver != nil:
		u.receiver.SendUDP(u.reversed(), d.Payload)
	case u.bytes < maxWaiting:
		// Empty datagrams take memory too.
		u.waiting, u.bytes = append(u.waiting, bytes.Clone(d.Payload)), u.bytes+len(d.Payload)+64
	}
}

func (u *udpPeer) reply(d nic.Datagram) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if !u.closed {
		u.sender.SendUDP(u.flow.Ends, d.Payload)
	}
}
