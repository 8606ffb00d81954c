package channel

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// connect returns a host whose guest runs handle. Both end with the test.
func connect(t *testing.T, handle func(*Stream)) *Host {
	t.Helper()
	host := Connect(serve(t, handle), true)
	t.Cleanup(func() { _ = host.Close() })
	return host
}

func serve(t *testing.T, handle func(*Stream)) net.Conn {
	t.Helper()
	hostEnd, guestEnd := net.Pipe()
	var served sync.WaitGroup
	served.Go(func() {
		guest := NewGuest(guestEnd, func(s *Stream) { go handle(s) })
		defer guest.Close()
		_ = guest.Serve()
	})
	t.Cleanup(func() {
		_ = hostEnd.Close()
		served.Wait()
	})
	return hostEnd
}

func echo(s *Stream) {
	_, _ = io.Copy(s, s)
	_ = s.Close()
}

func open(t *testing.T, h *Host, greeting []byte) *Stream {
	t.Helper()
	s, err := h.Open(t.Context(), greeting)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

// roundTrip sends bytes to an echo in writes of random sizes, and half-closes.
func roundTrip(t *testing.T, h *Host, seed uint64, size int) {
	t.Helper()
	random := rand.New(rand.NewPCG(seed, 0))
	sent := make([]byte, size)
	for i := range sent {
		sent[i] = byte(random.Uint32())
	}
	s, err := h.Open(t.Context(), nil)
	if err != nil {
		t.Error(err)
		return
	}
	defer s.Close()
	go func() {
		for rest := sent; len(rest) > 0; {
			n := 1 + random.IntN(min(len(rest), 3*maxFrame))
			_, _ = s.Write(rest[:n])
			rest = rest[n:]
		}
		_ = s.CloseWrite()
	}()
	if got, err := io.ReadAll(s); err != nil || !bytes.Equal(got, sent) {
		t.Errorf("seed %d: %d of %d bytes came back, %v", seed, len(got), size, err)
	}
}

func TestConcurrentStreamsKeepTheirBytes(t *testing.T) {
	h := connect(t, echo)
	var all sync.WaitGroup
	for seed := range uint64(24) {
		all.Go(func() { roundTrip(t, h, seed, int(seed*seed)*4001) })
	}
	all.Wait()
	h.link.mu.Lock()
	defer h.link.mu.Unlock()
	if len(h.link.streams) != 0 || h.link.grown != 0 {
		t.Errorf("%d streams and %d bytes of window are left", len(h.link.streams), h.link.grown)
	}
}

func TestAnUnreadStreamHoldsUpNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := connect(t, echo)
		unread := open(t, h, nil)
		_ = unread.SetWriteDeadline(time.Now().Add(time.Second))
		if n, err := unread.Write(make([]byte, 8*maxWindow)); !errors.Is(err, os.ErrDeadlineExceeded) || n > 2*maxWindow {
			t.Errorf("wrote %d bytes that nobody reads: %v", n, err)
		}
		roundTrip(t, h, 1, maxWindow)
	})
}

func TestAnAbortArrivesAfterTheBytesBeforeIt(t *testing.T) {
	h := connect(t, func(s *Stream) {
		_, _ = s.Write([]byte("some"))
		s.Abort([]byte("why"))
	})
	got, err := io.ReadAll(open(t, h, nil))
	if aborted, ok := errors.AsType[*AbortError](err); string(got) != "some" || !ok || aborted.Reason != "why" {
		t.Errorf("read %q, %v", got, err)
	}
}

func TestCutFailsOpenStreamsAndAllowsNewOnes(t *testing.T) {
	h := connect(t, echo)
	s := open(t, h, nil)
	h.Cut()
	if _, err := io.ReadAll(s); !errors.Is(err, ErrEnded) {
		t.Errorf("a cut stream gave %v", err)
	}
	roundTrip(t, h, 1, 100)
}

func TestStreamsPastTheLimitAreRefused(t *testing.T) {
	h := connect(t, func(*Stream) {})
	for range MaxStreams {
		open(t, h, nil)
	}
	if _, err := h.Open(t.Context(), nil); !errors.Is(err, ErrTooManyStreams) {
		t.Errorf("got %v", err)
	}
}

func TestDetachLeavesThePipeCleanEvenStraightAfterConnect(t *testing.T) {
	pipe := serve(t, echo)
	for round := range uint64(200) {
		h := Connect(pipe, true)
		if round%2 == 1 {
			open(t, h, make([]byte, 1000))
			roundTrip(t, h, round, 100)
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		err := h.Detach(ctx)
		cancel()
		if err != nil {
			t.Fatalf("round %d: %v", round, err)
		}
	}
}

func TestDetachGivesUpOnASilentGuest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hostEnd, _ := net.Pipe()
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if err := Connect(hostEnd, true).Detach(ctx); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("got %v", err)
		}
	})
}

func TestANewEpochWorksWhereverTheOldOneWasCut(t *testing.T) {
	old := frame{kindHello, 0, make([]byte, nonceSize)}.appendTo(nil)
	old = frame{kindOpen, 1, []byte("old")}.appendTo(old)
	old = frame{kindData, 1, bytes.Repeat([]byte{trailer, byte(kindOpen)}, maxPayload/2)}.appendTo(old)
	for cut := 1; cut <= len(old); cut += 1 + cut/64*997 {
		t.Run("", func(t *testing.T) {
			pipe := serve(t, echo)
			_, _ = pipe.Write(old[:cut])
			h := Connect(pipe, false)
			defer h.Close()
			roundTrip(t, h, uint64(cut), 5000)
		})
	}
}

// FuzzHost gives the host any bytes after its hello. It must end the epoch with
// the pipe, and hold no more than the window that it granted.
func FuzzHost(f *testing.F) {
	f.Add(frame{kindData, 1, []byte("data")}.appendTo(frame{kindCredit, 1, []byte{1, 0, 0, 0}}.appendTo(nil)))
	f.Add(frame{kindData, 1, []byte("late")}.appendTo(frame{kindEOF, 1, nil}.appendTo(nil)))
	f.Add(bytes.Repeat(frame{kindData, 1, make([]byte, maxPayload)}.appendTo(nil), 3))
	f.Add(frame{kindBye, 0, nil}.appendTo([]byte{0, 0}))
	f.Fuzz(func(t *testing.T, input []byte) {
		hostEnd, guestEnd := net.Pipe()
		h := Connect(hostEnd, true)
		defer h.Close()
		s := open(t, h, nil)
		go func() {
			hello := make([]byte, headerSize+nonceSize+1)
			_, _ = io.ReadFull(guestEnd, hello)
			_, _ = guestEnd.Write(append(hello, input...))
			_ = guestEnd.Close()
		}()
		<-h.Done()
		if got, _ := io.ReadAll(s); len(got) > initialWindow || h.Err() == nil {
			t.Errorf("the host held %d bytes, and ended with %v", len(got), h.Err())
		}
	})
}
