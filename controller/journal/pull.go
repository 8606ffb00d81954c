package journal

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/guest"
	"github.com/rouse-vm/rouse/guest/protocol"
)

const (
	// followDelay leaves a guest that has just woken to the request that woke it.
	followDelay = 500 * time.Millisecond
	// After a pull a follower rests for pullRest. After one with much output and no
	// sync it rests only as long as it takes to stay under pullRate bytes a second.
	pullRest  = 100 * time.Millisecond
	muchToDo  = protocol.MaxBacklog / 4
	pullRate  = 8 << 20
	retryRest = 500 * time.Millisecond
	pullLimit = 15 * time.Second
)

// Follow pulls a guest's output and process states until its client ends. It returns at once.
func (s *Store) Follow(key string, g *guest.Client) {
	b, release := s.hold(key)
	s.mu.Lock()
	closed := s.closing.Err() != nil
	if !closed {
		s.followers.Go(func() {
			defer release()
			b.follow(s.closing, g)
		})
	}
	s.mu.Unlock()
	if closed {
		release()
	}
}

func (b *book) follow(ctx context.Context, g *guest.Client) {
	rest, caughtUp := followDelay, false
	for {
		select {
		case <-time.After(rest):
		case <-g.Done():
			return
		case <-ctx.Done():
			return
		}
		var err error
		if caughtUp {
			err = g.AwaitNews(ctx)
		}
		if err == nil {
			rest, err = b.pull(ctx, g)
		}
		if errors.Is(err, errRemoved) {
			return
		}
		if caughtUp = err == nil; !caughtUp {
			slog.Debug("a journal could not be pulled", "path", b.dir, "error", err)
			rest = retryRest
		}
	}
}

// Flush brings a journal up to date. The guest may be frozen.
func (s *Store) Flush(ctx context.Context, key string, g *guest.Client) error {
	b, release := s.hold(key)
	defer release()
	_, err := b.pull(ctx, g)
	return err
}

// takeTurn waits for the calls before this one. The caller must call done.
func (b *book) takeTurn(ctx context.Context) (done func(), err error) {
	select {
	case b.turn <- struct{}{}:
		return func() { <-b.turn }, nil
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

// pull asks the guest once, and returns how long a follower must then rest.
func (b *book) pull(ctx context.Context, g *guest.Client) (rest time.Duration, err error) {
	ctx, cancel := context.WithTimeout(ctx, pullLimit)
	defer cancel()
	done, err := b.takeTurn(ctx)
	if err != nil {
		return 0, err
	}
	defer done()

	var request protocol.Pull
	var era int
	if err := b.locked(func() error { request, era = b.request(), b.era; return nil }); err != nil {
		return 0, err
	}
	boot, news, err := g.Pull(ctx, request)
	if err != nil {
		return 0, err
	}
	rest = pullRest
	err = b.locked(func() error {
		if b.era != era {
			return nil
		}
		size, synced, err := b.apply(request, boot, news)
		if atRate := time.Duration(size) * time.Second / pullRate; atRate > rest || size >= muchToDo && !synced {
			rest = atRate
		}
		return err
	})
	return rest, err
}

// request asks about every process that may have news. The main command always may.
func (b *book) request() protocol.Pull {
	request := protocol.Pull{Boot: b.state.Boot, Cursors: []protocol.Cursor{{ID: protocol.MainID}}}
	for _, r := range b.state.Records {
		if r.ID == protocol.MainID {
			request.Cursors[0].Offset = r.Cursor
		} else if !r.Final {
			request.Cursors = append(request.Cursors, protocol.Cursor{ID: r.ID, Offset: r.Cursor})
		}
	}
	return request
}

// apply stores the answer to a request. size is the amount of output in it.
func (b *book) apply(request protocol.Pull, boot uint64, news []guest.News) (size int, synced bool, err error) {
	rebooted := boot != b.state.Boot
	b.state.Boot = boot
	if b.find(protocol.MainID) == nil && news[0].State.Phase != protocol.PhaseUnknown {
		b.state.Records = slices.Insert(b.state.Records, 0, record{Process: api.Process{ID: api.MainProcess}})
	}
	dirty := false
	for i, n := range news {
		size += len(n.Output)
		r := b.find(request.Cursors[i].ID)
		if r == nil {
			continue
		}
		if rebooted {
			r.Cursor = 0
		}
		if err := b.appendNews(r, n); err != nil {
			b.loaded = false
			return size, false, err
		}
		synced = r.update(n.State) || synced
		closed := n.Final && r.Status.Ended() && !r.Final
		r.Final = r.Final || closed
		dirty = dirty || rebooted || closed || len(n.Output) > 0
	}
	if dirty || synced {
		err = b.save(synced)
	}
	return size, synced, err
}

func (b *book) appendNews(r *record, n guest.News) error {
	if len(n.Output) == 0 {
		return nil
	}
	output := n.Output
	if n.Offset > r.Cursor {
		output = append(fmt.Appendf(nil, "\n[rouse] %d bytes of output were dropped\n", n.Offset-r.Cursor), output...)
	}
	r.Cursor = n.Offset + uint64(len(n.Output))
	return b.appendLog(r, output)
}
