// Package ingress serves sandboxes' ports over HTTP. It routes a request by its
// Host, authorises it, holds it while the sandbox wakes, and forwards it once.
package ingress

import (
	"cmp"
	"crypto/subtle"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"slices"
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
	// Token opens private ports. If it is empty, nothing does.
	Token string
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
	token    []byte
	pools    *pools
	outcomes outcomes
	log      *slog.Logger
}

// New returns a router. What it keeps for a guest goes when that guest's channel ends.
func New(config Config) *Handler {
	return &Handler{
		backend: config.Backend, domain: config.Domain, token: []byte(config.Token),
		pools:    newPools(cmp.Or(config.PortWait, DefaultPortWait)),
		outcomes: newOutcomes(config.Metrics),
		log:      cmp.Or(config.Logger, slog.Default()),
	}
}

func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	h.conclude(w, r, h.serve(w, r))
}

func (h *Handler) serve(w http.ResponseWriter, r *http.Request) error {
	id, port, err := h.route(r.Host)
	if err != nil {
		return err
	}
	if err := h.authorise(r, port); err != nil {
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

func (h *Handler) route(host string) (id string, port api.Port, err error) {
	ref, number, ok := h.domain.split(host)
	if !ok {
		return "", port, api.Errorf(api.CodeNotFound, "the host name must be <port>-<id or name>.%s", h.domain)
	}
	route, err := h.backend.Route(ref)
	if err != nil {
		return "", port, err
	}
	i := slices.IndexFunc(route.Ports, func(p api.Port) bool { return p.Port == number })
	if i < 0 {
		return "", port, api.Errorf(api.CodeNotFound, "port %d of sandbox %s is not open", number, ref)
	}
	return route.ID, route.Ports[i], nil
}

func (h *Handler) authorise(r *http.Request, port api.Port) error {
	switch token := r.Header.Get(TokenHeader); {
	case port.Public:
		return nil
	case token == "":
		return api.Errorf(api.CodeUnauthorized, "port %d is private: send a token in the %s header", port.Port, TokenHeader)
	case !h.isToken(token):
		return api.Errorf(api.CodeUnauthorized, "the token in the %s header is not valid", TokenHeader)
	}
	return nil
}

func (h *Handler) isToken(text string) bool {
	return text != "" && subtle.ConstantTimeCompare([]byte(text), h.token) == 1
}

// isBearerOfToken spots the token sent as the REST API takes it. That opens no port,
// but it is an easy slip, and would hand the app every sandbox.
func (h *Handler) isBearerOfToken(authorization string) bool {
	return h.isToken(authorization[strings.LastIndexAny(authorization, " \t")+1:])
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
