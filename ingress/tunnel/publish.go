package tunnel

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"sync"
	"syscall"
	"time"

	"golang.org/x/time/rate"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/ingress"
	"github.com/rouse-vm/rouse/internal/splice"
)

const (
	// rebindInterval is how often an address that was taken at start-up is tried again.
	rebindInterval = time.Second
	// acceptPause follows an error such as too many open files.
	acceptPause = 100 * time.Millisecond
)

// Publisher listens on the host addresses of published ports. A listener knows only
// its sandbox: each connection looks up the port and its settings as they are then.
type Publisher struct {
	service *Service

	mu     sync.Mutex
	closed bool
	doors  map[string][]*door // by sandbox
}

// door is one published address.
type door struct {
	id      string
	address netip.AddrPort
	// complaints keeps a client that retries from filling the log.
	complaints rate.Sometimes

	// Guarded by Publisher.mu. A door that is wanted has one of the two.
	listener *net.TCPListener
	rebind   *time.Timer
}

// NewPublisher returns a Publisher that has no addresses yet.
func NewPublisher(service *Service) *Publisher {
	return &Publisher{service: service, doors: map[string][]*door{}}
}

// Publish makes these the addresses of a sandbox. If a new one cannot be had, all stays as it was.
func (p *Publisher) Publish(id string, addresses []netip.AddrPort) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	var kept, dropped, added []*door
	for _, d := range p.doors[id] {
		if slices.Contains(addresses, d.address) {
			kept = append(kept, d)
		} else {
			// Now, because the same port may be moving to a wider address.
			d.shutLocked()
			dropped = append(dropped, d)
		}
	}
	for _, address := range addresses {
		if p.closed || slices.ContainsFunc(kept, func(d *door) bool { return d.address == address }) {
			continue
		}
		d := newDoor(id, address)
		if err := p.listenLocked(d); err != nil {
			for _, d := range added {
				d.shutLocked()
			}
			for _, d := range dropped {
				_ = p.insistLocked(d)
			}
			return err
		}
		added = append(added, d)
	}
	if p.doors[id] = append(kept, added...); len(p.doors[id]) == 0 {
		delete(p.doors, id)
	}
	return nil
}

// Resume takes up an address that a sandbox had before a restart. If it cannot be
// had now, Resume says why and goes on trying.
func (p *Publisher) Resume(id string, address netip.AddrPort) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	d := newDoor(id, address)
	p.doors[id] = append(p.doors[id], d)
	return p.insistLocked(d)
}

// Close stops listening. Open connections go on until their sandboxes stop.
func (p *Publisher) Close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closed = true
	for _, doors := range p.doors {
		for _, d := range doors {
			d.shutLocked()
		}
	}
	clear(p.doors)
}

func newDoor(id string, address netip.AddrPort) *door {
	return &door{id: id, address: address, complaints: rate.Sometimes{Interval: 10 * time.Second}}
}

func (d *door) shutLocked() {
	if d.listener != nil {
		_ = d.listener.Close()
	}
	if d.rebind != nil {
		d.rebind.Stop()
	}
	d.listener, d.rebind = nil, nil
}

func (p *Publisher) insistLocked(d *door) error {
	err := p.listenLocked(d)
	if err != nil {
		var timer *time.Timer
		timer = time.AfterFunc(rebindInterval, func() {
			p.mu.Lock()
			defer p.mu.Unlock()
			if d.rebind == timer {
				_ = p.insistLocked(d)
			}
		})
		d.rebind = timer
	}
	return err
}

func (p *Publisher) listenLocked(d *door) error {
	network := "tcp"
	if d.address.Addr().Is4() {
		// Or 0.0.0.0 would mean every IPv6 address too.
		network = "tcp4"
	}
	listener, err := net.ListenTCP(network, net.TCPAddrFromAddrPort(d.address))
	switch {
	case errors.Is(err, syscall.EADDRINUSE):
		return api.Errorf(api.CodeInUse, "cannot publish on %s: something on the host already listens there", d.address)
	case errors.Is(err, syscall.EADDRNOTAVAIL):
		return api.Invalid("publish", "%s is not one of the host's addresses", d.address.Addr())
	case errors.Is(err, syscall.EACCES):
		return api.Invalid("publish", "the server's user may not listen on port %d: choose one from 1024 up", d.address.Port())
	case err != nil:
		return api.Errorf(api.CodeUnavailable, "cannot publish: %v", err)
	}
	d.listener, d.rebind = listener, nil
	go p.accept(d, listener)
	return nil
}

func (p *Publisher) accept(d *door, listener *net.TCPListener) {
	for {
		conn, err := listener.AcceptTCP()
		switch {
		case errors.Is(err, net.ErrClosed):
			return
		case err != nil:
			d.complain(p.service, err)
			time.Sleep(acceptPause)
		default:
			go d.serve(p.service, conn)
		}
	}
}

// serve has no way to tell its client why it fails, so it resets and tells the log.
func (d *door) serve(s *Service, outer *net.TCPConn) {
	refuse := func(err error) {
		s.count(kindPublished, err)
		d.complain(s, err)
		splice.Reset(outer, err)
	}
	route, err := s.backend.Route(d.id)
	if err != nil {
		refuse(err)
		return
	}
	port, err := d.portIn(route)
	if err != nil {
		refuse(err)
		return
	}
	ctx, cancel := s.watch(context.Background(), route, func(route ingress.Route) error {
		now, err := d.portIn(route)
		if err == nil && now.Port != port.Port {
			err = errors.New("the address now leads to another port")
		}
		return err
	})
	defer cancel(nil)
	inner, err := s.connect(ctx, d.id, port.Port, !port.NoWake)
	if err != nil {
		refuse(err)
		return
	}
	s.count(kindPublished, nil)
	_ = splice.Join(ctx, outer, inner)
}

func (d *door) portIn(route ingress.Route) (api.Port, error) {
	address := d.address.String()
	i := slices.IndexFunc(route.Ports, func(port api.Port) bool { return port.Publish == address })
	if i < 0 {
		return api.Port{}, api.Errorf(api.CodeNotFound, "no port is published on %s", address)
	}
	return route.Ports[i], gateIsOn(route)
}

func (d *door) complain(s *Service, err error) {
	d.complaints.Do(func() {
		s.log.Info("a published port refused a connection", "sandbox", d.id, "address", d.address.String(), "reason", err)
	})
}
