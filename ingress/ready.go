package ingress

import (
	"cmp"
	"context"
	"io"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/guest"
	"github.com/rouse-vm/rouse/guest/channel"
)

// The pause between probes doubles from the first to the last.
const (
	firstProbePause = 5 * time.Millisecond
	lastProbePause  = 200 * time.Millisecond
)

// readiness has a probe for each readiness path of each run of a sandbox.
type readiness struct {
	limit time.Duration

	mu     sync.RWMutex
	probes map[probeKey]*probe
}

type probeKey struct {
	poolKey
	path string
}

// probe is one wait for an app to be ready. All callers share it, and it belongs to none.
type probe struct {
	done    chan struct{}
	err     error // set before done is closed
	waiting atomic.Int32
}

// awaitReady holds a request until its port's readiness path has passed in this run.
func (h *Handler) awaitReady(r *request, client *guest.Client, port *api.Port) error {
	if port.ReadyPath == "" {
		return nil
	}
	p := h.probeFor(r, client, port)
	select {
	case <-p.done:
		return p.err
	default:
	}
	defer p.waiting.Add(-1)
	if p.waiting.Add(1) > maxWaiting {
		return api.Errorf(api.CodeTooManyHeld, "%d requests already wait for port %d to be ready", maxWaiting, port.Port)
	}
	select {
	case <-p.done:
		return cmp.Or(p.err, r.checkRecall())
	case <-r.Context().Done():
		return r.Context().Err()
	}
}

func (h *Handler) probeFor(r *request, client *guest.Client, port *api.Port) *probe {
	all, key := &h.readiness, probeKey{poolKey{client, port.Port}, port.ReadyPath}
	all.mu.RLock()
	p := all.probes[key]
	all.mu.RUnlock()
	if p != nil {
		return p
	}
	all.mu.Lock()
	defer all.mu.Unlock()
	if p = all.probes[key]; p != nil {
		return p
	}
	p = &probe{done: make(chan struct{})}
	all.probes[key] = p
	host := r.Host
	go func() {
		// A pass lasts as long as the run. After a failure, the next request starts over.
		if p.err = h.probeUntilReady(client, port, host); p.err == nil {
			close(p.done)
			<-client.Done()
		} else {
			defer close(p.done)
		}
		all.mu.Lock()
		defer all.mu.Unlock()
		delete(all.probes, key)
	}()
	return p
}

func (h *Handler) probeUntilReady(client *guest.Client, port *api.Port, host string) error {
	deadline := time.Now().Add(h.readiness.limit)
	// The grace lets a port that never listens be reported as that.
	ctx, cancel := context.WithDeadline(context.Background(), deadline.Add(agentGrace))
	defer cancel()
	last := "no answer"
	for pause := firstProbePause; ; pause = min(2*pause, lastProbePause) {
		status, err := h.probeOnce(ctx, client, port, host)
		switch {
		case status >= http.StatusOK && status < http.StatusBadRequest:
			return nil
		case status != 0:
			last = strconv.Itoa(status)
		case api.CodeOf(explain(err, port.Port)) == api.CodePortNotListening && last == "no answer":
			return err
		}
		if time.Now().After(deadline) {
			return api.Errorf(api.CodePortNotReady, "port %d was not ready within %s: GET %s gave %s",
				port.Port, api.Duration(h.readiness.limit), port.ReadyPath, last)
		}
		select {
		case <-time.After(pause):
		case <-client.Done():
			// The callers' own requests are still unsent, so they can be held again.
			return &dialError{channel.ErrEnded}
		}
	}
}

// probeOnce returns the status of a GET of the readiness path, or 0 and why there is none.
func (h *Handler) probeOnce(ctx context.Context, client *guest.Client, port *api.Port, host string) (int, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	get, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://sandbox"+port.ReadyPath, http.NoBody)
	if err != nil {
		return 0, err
	}
	get.Host = host
	answer := &statusOnly{header: http.Header{}, giveUp: cancel}
	r := &request{Request: get, target: port.ReadyPath, header: http.Header{"User-Agent": {"rouse-ready"}}}
	err = h.deliver(answer, r, client, port)
	return answer.status, err
}

// statusOnly keeps the status of an answer, and waits for none of its body.
type statusOnly struct {
	header http.Header
	status int
	giveUp func()
}

func (s *statusOnly) Header() http.Header { return s.header }

func (s *statusOnly) WriteHeader(status int) {
	if status >= http.StatusOK {
		s.status = status
		s.giveUp()
	}
}

func (*statusOnly) Write([]byte) (int, error) { return 0, io.ErrClosedPipe }
