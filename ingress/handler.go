// Package ingress serves sandboxes' ports over HTTP. It routes a request by its
// Host, authorises it, holds it while the sandbox wakes, and forwards it once.
package ingress

import (
	"cmp"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/guest"
	"github.com/rouse-vm/rouse/guest/channel"
)

// The router's own headers.
const (
	// TokenHeader carries a caller's token. The app never sees it.
	TokenHeader = "Rouse-Token"
	// WakeHeader gives the depth of the wake that a request waited for.
	WakeHeader = "Rouse-Wake"
)

// DefaultPortWait is how long a request waits for its port to listen, or to be ready.
const DefaultPortWait = 30 * time.Second

// maxAdmissions is how often one request may be held, if its sandbox keeps
// stopping before the request can be delivered.
const maxAdmissions = 3

// Config sets up a Handler.
type Config struct {
	Backend Backend
	Domain  Domain
	Keys    Keys
	// HTTPSOnly says that callers use HTTPS, even if a proxy in front does not say so.
	HTTPSOnly bool
	// PortWait and AnswerWait replace DefaultPortWait and DefaultAnswerWait.
	PortWait, AnswerWait time.Duration
	// Metrics and Logger may be nil.
	Metrics prometheus.Registerer
	Logger  *slog.Logger
}

// Handler is the router.
type Handler struct {
	backend   Backend
	domain    Domain
	keys      Keys
	httpsOnly bool
	pools     *pools
	readiness readiness
	outcomes  outcomes
	log       *slog.Logger
}

// New returns a router. What it keeps for a guest goes when that guest's channel ends.
func New(config Config) *Handler {
	return &Handler{
		backend: config.Backend, domain: config.Domain, keys: config.Keys, httpsOnly: config.HTTPSOnly,
		pools:     newPools(cmp.Or(config.PortWait, DefaultPortWait), cmp.Or(config.AnswerWait, DefaultAnswerWait)),
		readiness: readiness{limit: cmp.Or(config.PortWait, DefaultPortWait), probes: map[probeKey]*probe{}},
		outcomes:  newOutcomes(config.Metrics),
		log:       cmp.Or(config.Logger, slog.Default()),
	}
}

func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	v := &visit{ResponseWriter: w, called: r, backend: h.backend}
	h.conclude(v, r, h.serve(v, r))
}

func (h *Handler) serve(v *visit, r *http.Request) (err error) {
	if v.target, err = h.route(r.Host); err != nil {
		return err
	}
	if err := h.authorise(v, r); err != nil {
		return err
	}
	if v.hasTicket && onlyReads(r) && wantsPage(r) {
		dropTicketFromAddress(v, r)
		return nil
	}
	r = v.watch()
	defer func() {
		// Whatever went wrong after the visit was cut came of that.
		if cause := v.end(); cause != nil && err != nil && !errors.Is(err, errCut) {
			err = cause
		}
	}()
	request, err := newRequest(r)
	if err != nil {
		return err
	}
	h.dropCredentials(request)
	request.rewriteHost(v.port.Host)
	if isNoWakePath(request, v.port) {
		return h.serveWithoutWake(v, request, v.target)
	}
	for admissions := 1; ; admissions++ {
		// By ID: the name may since have passed to a sandbox with other ports.
		lease, err := h.backend.Admit(r.Context(), v.ID, !v.port.NoWake)
		if err != nil {
			return err
		}
		if request.lease = lease; admissions == maxAdmissions || v.port.NoWake {
			request.lease = nil
		}
		err = h.forward(v, request, lease, v.port)
		if !stoppedBeforeDelivery(err) || admissions == maxAdmissions {
			return explain(err, v.port.Port)
		}
	}
}

// forward delivers a request once the app is ready. The lease lasts as long as the answer does.
func (h *Handler) forward(w http.ResponseWriter, r *request, lease Lease, port *api.Port) error {
	defer lease.Release()
	if depth, _ := lease.Woke(); depth != "" {
		ReportWake(w.Header(), lease)
		h.pools.get(lease.Guest(), port.Port).noteWake()
	}
	if err := h.awaitReady(r, lease.Guest(), port); err != nil {
		return err
	}
	return h.deliver(w, r, lease.Guest(), port)
}

// deliver makes one exchange with the app.
func (h *Handler) deliver(w http.ResponseWriter, r *request, client *guest.Client, port *api.Port) error {
	pool := h.pools.get(client, port.Port)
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
	return undelivered && (errors.Is(err, errRecalled) || errors.Is(err, channel.ErrEnded) || errors.Is(err, io.ErrClosedPipe))
}
