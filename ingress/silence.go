package ingress

import (
	"sync"
	"time"

	"github.com/rouse-vm/rouse/api"
)

// DefaultAnswerWait is how long an app may neither take more of a request nor begin
// its answer. Without a limit, a hung app would keep its sandbox awake for good.
const DefaultAnswerWait = 10 * time.Minute

// silence times the wait for an app, up to the head of its answer. A nil one has no limit.
type silence struct {
	limit time.Duration
	timer *time.Timer

	mu             sync.Mutex
	ended, expired bool
}

// newSilence starts the clock, and calls giveUp if it runs out.
func newSilence(r *request, limit time.Duration, giveUp func()) *silence {
	// A gRPC stream sends its head with its first message, and has deadlines of its own.
	if limit == 0 || r.isGRPC() {
		return nil
	}
	s := &silence{limit: limit}
	s.timer = time.AfterFunc(limit, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if !s.ended {
			s.expired = true
			giveUp()
		}
	})
	return s
}

// pause stops the clock while it is the client that is waited for.
func (s *silence) pause() {
	if s != nil {
		s.timer.Stop()
	}
}

// restart gives the app its whole time again.
func (s *silence) restart() {
	if s == nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.ended {
		s.timer.Reset(s.limit)
	}
}

// end stops the clock for good. It returns err, unless the clock had run out.
func (s *silence) end(err error) error {
	if s == nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ended = true
	s.timer.Stop()
	if s.expired {
		return api.Errorf(api.CodeTimeout, "the app did not begin an answer within %s; the request was not sent again", api.Duration(s.limit))
	}
	return err
}
