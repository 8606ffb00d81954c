package ingress

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/guest/channel"
	"github.com/rouse-vm/rouse/guest/guesttest"
	"github.com/rouse-vm/rouse/guest/protocol"
)

// timedPool is a pool on an agent that does this with each dial.
func timedPool(t *testing.T, agent func(context.Context, *channel.Stream)) *pool {
	t.Helper()
	var server protocol.Server
	protocol.HandleStream(&server, protocol.CallDial, func(ctx context.Context, _ protocol.Dial, stream *channel.Stream) error {
		agent(ctx, stream)
		return nil
	})
	return newPool(peer{connect: poolKey{guesttest.Connect(t, &server), 80}.connect, portWait: DefaultPortWait})
}

// exchange uses a connection for an instant, and reports whether it was a kept one.
func exchange(t *testing.T, p *pool) (kept bool) {
	t.Helper()
	c, err := p.take(t.Context())
	check(t, err)
	kept = c.answered
	p.answered(c)
	p.release(c, true)
	return kept
}

func TestAnAppThatClosesUnannouncedNeverGetsASecondRequestOnAConnection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := timedPool(t, func(_ context.Context, stream *channel.Stream) {
			_ = protocol.Send(stream, protocol.None{})
			time.Sleep(patience / 2)
		})
		for range 100 {
			if exchange(t, p) {
				t.Fatal("a connection was used again")
			}
			time.Sleep(time.Millisecond)
		}
		time.Sleep(idleLimit)
	})
}

func TestAKeptConnectionThatFailsMakesThePoolWarier(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := timedPool(t, func(ctx context.Context, stream *channel.Stream) {
			_ = protocol.Send(stream, protocol.None{})
			<-ctx.Done()
		})
		exchange(t, p)
		time.Sleep(patience)
		c, err := p.take(t.Context())
		if check(t, err); !c.answered {
			t.Fatal("a connection that stayed open was not used again")
		}
		p.noAnswer(c)
		p.release(c, false)

		exchange(t, p)
		if time.Sleep(idleLimit / 2); exchange(t, p) {
			t.Error("a connection was used again before one had lasted")
		}
		if time.Sleep(idleLimit * 3 / 4); !exchange(t, p) {
			t.Error("none was used again after one had lasted")
		}
	})
}

func TestWaitsForAPortAreCappedInNumberAndTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := timedPool(t, func(ctx context.Context, _ *channel.Stream) { <-ctx.Done() })
		start, results := time.Now(), make(chan error, maxWaiting)
		for range maxWaiting {
			go func() { _, err := p.take(t.Context()); results <- err }()
		}
		synctest.Wait()
		if _, err := p.take(t.Context()); api.CodeOf(err) != api.CodeTooManyHeld {
			t.Errorf("one too many got %v", err)
		}
		for range maxWaiting {
			if err := <-results; !errors.Is(err, errPortWait) {
				t.Fatalf("a silent agent gave %v", err)
			}
		}
		if waited := time.Since(start); waited != DefaultPortWait+agentGrace {
			t.Errorf("they waited %v", waited)
		}
	})
}
