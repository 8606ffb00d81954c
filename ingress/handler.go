// Package ingress serves sandboxes' ports over HTTP. It routes a request by its
// Host, authorises it, holds it while the sandbox wakes, and forwards it once.
package ingress

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/guest/channel"
)

// The router's own headers.
const (
	// TokenHeader carries a caller's token. The app never sees it.
	TokenHeader = "Rouse-Token"
	// WakeHeader gives the depth of the wake that a request waited for.
	WakeHeader = "Rouse-Wake"
)

// DefaultPortWait is how long a request waits for its port to listen.
const DefaultPortWait = 30 * time.Second

// maxAdmissions is how often one request may be held, if its sandbox keeps
// stopping before the request can be delivered.
const maxAdmissions = 3

// Config sets up a Handler.
type Config struct {
	Backend Backend
	Domain  Domain
	Keys    Keys
	// PortWait replaces DefaultPortWait.
	PortWait time.Duration
	// Metrics and Logger may be nil.
	Metrics prometheus.Registerer
	Logger  *slog.Logger
}

// Handler is the router.
type Handler struct {
	backend  Backend
	domain   Domain
	keys     Keys
	pools    *pools
	outcomes outcomes
	log      *slog.Logger
}

// New returns a router. What it keeps for a guest goes when that guest's channel ends.
func New(config Config) *Handler {
	return &Handler{
		backend: config.Backend, domain: config.Domain, keys: config.Keys,
		pools:    newPools(cmp.Or(config.PortWait, DefaultPortWait)),
		outcomes: newOutcomes(config.Metrics),
		log:      cmp.Or(config.Logger, slog.Default()),
	}
}

func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	h.conclude(w, r, h.serve(w, r))
}

func (h *Handler) serve(w http.ResponseWriter, r *http.Request) error {
	t, err := h.route(r.Host)
	if err != nil {
		return err
	}
	id, port := t.ID, *t.port
	if err := h.authorise(r, t); err != nil {
		return err
	}
	request, err := newRequest(r)
	if err != nil {
		return err
	}
	request.dropAuthorization(h.isBearerOfToken)
	for admissions := 1; ; admissions++ {
		// By ID: the name may since have passed to a sandbox with other ports.
		lease, err := h.backend.Admit(r.Context(), id, !port.NoWake)
		if err != nil {
			return err
		}
		err = h.forward(w, request, lease, port)
		if !stoppedBeforeDelivery(err) || admissions == maxAdmissions {
			return explain(err, port.Port)
		}
	}
}

func (h *Handler) authorise(r *http.Request, t target) error {
	if t.port.Public {
		return nil
	}
	token := r.Header.Get(TokenHeader)
	if token == "" {
		return api.Errorf(api.CodeUnauthorized, "port %d is private: send a token in the %s header", t.port.Port, TokenHeader)
	}
	caller, err := h.keys.Authenticate(token)
	if err != nil {
		return err
	}
	return caller.Check(api.CapabilityPorts, t.ID, t.port.Port)
}

// isBearerOfToken spots the token sent as the REST API takes it. That opens no port,
// but it is an easy slip, and would hand the app every sandbox.
func (h *Handler) isBearerOfToken(authorization string) bool {
	return h.keys.Find(authorization[strings.LastIndexAny(authorization, " \t")+1:]) != nil
}

// forward delivers a request and relays its answer. The lease lasts as long as that does.
func (h *Handler) forward(w http.ResponseWriter, r *request, lease Lease, port api.Port) error {
	defer lease.Release()
	if depth, took := lease.Woke(); depth != "" {
		w.Header().Set(WakeHeader, string(depth))
		w.Header().Add("Server-Timing", fmt.Sprintf("wake;dur=%.1f", took.Seconds()*1000))
	}
	pool := h.pools.get(lease.Guest(), port.Port)
	// HTTP/2 has no upgrades.
	if port.H2C && r.upgrade == "" {
		return forwardH2C(w, r, pool)
	}
	return forwardHTTP1(w, r, pool)
}

// stoppedBeforeDelivery reports whether a park, the guest's end or the app's close
// came before any of the request was sent. Only then may it be held again.
func stoppedBeforeDelivery(err error) bool {
	_, undelivered := errors.AsType[*dialError](err)
	return undelivered && (errors.Is(err, channel.ErrEnded) || errors.Is(err, io.ErrClosedPipe))
}
