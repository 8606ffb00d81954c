package driver

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/controller"
)

// ErrNoSpare is what a Preparer or a Spare says of a start that it is not meant for.
var ErrNoSpare = errors.New("no spare suits this start")

// Preparer is a Runtime that can do part of a start ahead.
type Preparer interface {
	// Prepare makes a spare for any machine of this shape, which has no key and no
	// address. Before each costly step it calls yield, which waits while sandboxes are
	// starting. Spares that an earlier process left are for Open to end.
	Prepare(ctx context.Context, shape controller.Machine, yield func() error) (Spare, error)
}

// Spare is a VM that is no sandbox yet, and never was one. It gets one call. Whatever
// error Boot or Load returns, the spare is then gone, and the Runtime itself is tried.
type Spare interface {
	Starter
	Close()
}

// shape is what sandboxes that can use the same spare have in common.
type shape struct {
	runtime *runtime
	machine controller.Machine
}

func shapeOf(r *runtime, machine controller.Machine) shape {
	machine.Key, machine.Address = "", netip.Addr{}
	return shape{r, machine}
}

// After maxFailures in a row a shape gets no spares for restTime. On a host that refuses
// ptrace, or with a QEMU that differs, every start would otherwise pay for one and warn.
const maxFailures, restTime = 3, 10 * time.Minute

// failures are those of a shape's spares since one was last used.
type failures struct {
	count int
	last  time.Time
}

// slot is the place of one spare, which is nil until it has been made.
type slot struct {
	shape
	spare Spare
}

// spares keeps a spare for each of the latest starts, as the best guess at the next
// ones. It makes them one at a time, and only in a lull.
type spares struct {
	limit  int
	log    *slog.Logger
	lull   *lull
	wanted chan struct{}
	stop   context.CancelFunc
	maker  sync.WaitGroup

	mu    sync.Mutex
	slots []*slot // oldest first
	// stale holds the spares that lost their slots, for the maker to close.
	stale    []Spare
	failures map[shape]failures
}

func newSpares(limit int, log *slog.Logger) *spares {
	ctx, stop := context.WithCancel(context.Background())
	p := &spares{limit: limit, log: log, lull: newLull(), wanted: make(chan struct{}, 1), stop: stop, failures: map[shape]failures{}}
	p.maker.Go(func() { p.refill(ctx) })
	return p
}

// take returns a spare of a shape, or nil, and asks for another like it.
func (p *spares) take(want shape) (spare Spare) {
	if _, ok := want.runtime.Runtime.(Preparer); !ok || p.limit == 0 {
		return nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	maps.DeleteFunc(p.failures, func(_ shape, f failures) bool { return time.Since(f.last) > restTime })
	if at := slices.IndexFunc(p.slots, func(s *slot) bool { return s.shape == want && s.spare != nil }); at >= 0 {
		spare = p.slots[at].spare
		p.slots = slices.Delete(p.slots, at, at+1)
	}
	if p.failures[want].count >= maxFailures {
		return spare
	}
	if len(p.slots) == p.limit {
		oldest := p.slots[0]
		if p.slots = slices.Delete(p.slots, 0, 1); oldest.spare != nil {
			p.stale = append(p.stale, oldest.spare)
		}
	}
	p.slots = append(p.slots, &slot{shape: want})
	select {
	case p.wanted <- struct{}{}:
	default:
	}
	return spare
}

func (p *spares) refill(ctx context.Context) {
	yield := func() error { return p.lull.wait(ctx) }
	for yield() == nil {
		want, ok := p.next()
		if !ok {
			select {
			case <-p.wanted:
			case <-ctx.Done():
			}
			continue
		}
		spare, err := want.runtime.Runtime.(Preparer).Prepare(ctx, want.machine, yield)
		if err != nil && ctx.Err() == nil {
			p.judge(want, err)
		}
		p.fill(want, spare, err)
	}
}

// judge notes that a spare has started a guest, or why it could not be made or used.
func (p *spares) judge(of shape, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if err == nil {
		delete(p.failures, of)
	} else if !errors.Is(err, ErrNoSpare) {
		count := p.failures[of].count + 1
		p.failures[of] = failures{count, time.Now()}
		if count == maxFailures {
			p.log.Warn("spare VMs keep failing, so this image and size start without for a while", "image", of.machine.ImageDigest, "for", restTime, "cause", err)
		} else if count < maxFailures {
			p.log.Warn("a spare VM failed, which costs only time", "image", of.machine.ImageDigest, "cause", err)
		}
	}
}

// start tries a spare, if there is one. Only the runtime itself can fail a start,
// or judge a memory image unusable.
func (p *spares) start(r *runtime, machine controller.Machine, start func(Starter) (Paused, error)) (Paused, error) {
	want := shapeOf(r, machine)
	spare := p.take(want)
	if spare == nil {
		return start(r)
	}
	paused, spareErr := start(spare)
	if spareErr != nil {
		var err error
		// What fails without a spare too is not the spare's fault.
		if paused, err = start(r); err != nil {
			return paused, err
		}
	}
	p.judge(want, spareErr)
	return paused, nil
}

// next closes the stale spares, and returns the shape of the newest empty slot.
func (p *spares) next() (want shape, ok bool) {
	p.mu.Lock()
	stale := p.stale
	p.stale = nil
	for _, s := range p.slots {
		if s.spare == nil {
			want, ok = s.shape, true
		}
	}
	p.mu.Unlock()
	for _, spare := range stale {
		spare.Close()
	}
	return want, ok
}

// fill puts a new spare in a slot that wants it. After a failure the slot goes, so
// that only another start causes another try.
func (p *spares) fill(made shape, spare Spare, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch at := slices.IndexFunc(p.slots, func(s *slot) bool { return s.shape == made && s.spare == nil }); {
	case err == nil && at >= 0:
		p.slots[at].spare = spare
	case err == nil:
		p.stale = append(p.stale, spare)
	case at >= 0:
		p.slots = slices.Delete(p.slots, at, at+1)
	}
}

func (p *spares) count() (count api.Spares) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, s := range p.slots {
		if s.spare != nil {
			count.Ready++
		} else {
			count.Pending++
		}
	}
	return count
}

func (p *spares) close() {
	p.stop()
	p.maker.Wait()
	p.mu.Lock()
	for _, s := range p.slots {
		if s.spare != nil {
			p.stale = append(p.stale, s.spare)
		}
	}
	p.slots = nil
	p.mu.Unlock()
	p.next()
}
