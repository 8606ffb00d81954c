package ingress

import (
	"errors"
	"io"
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/guest/channel"
	"github.com/rouse-vm/rouse/guest/protocol"
)

// errCut is the end of a response that had begun: too late for a status.
var errCut = errors.New("the response was cut short")

var errRecalled = errors.New("the sandbox is being parked or copied")

// dialError is a failure to connect, so the app has seen none of the request.
type dialError struct{ error }

func (e *dialError) Unwrap() error { return e.error }

// explain turns a failure to forward into a problem for the caller.
func explain(err error, port uint16) error {
	if err == nil || errors.Is(err, errCut) || api.CodeOf(err) != "" {
		return err
	}
	_, undelivered := errors.AsType[*dialError](err)
	refusal, _ := errors.AsType[*protocol.Error](err)
	switch {
	case undelivered && refusal != nil && refusal.Fault == protocol.FaultNotListening:
		return api.Errorf(api.CodePortNotListening, "nothing in the sandbox listens on port %d", port)
	case errors.Is(err, errPortWait):
		return api.Errorf(api.CodePortNotListening, "port %d of the sandbox did not accept a connection in time", port)
	case errors.Is(err, channel.ErrTooManyStreams):
		return api.Errorf(api.CodeUnavailable, "the sandbox has its limit of %d open connections", channel.MaxStreams)
	case undelivered:
		return api.Errorf(api.CodeGuestError, "cannot connect to port %d: %.200s", port, err)
	case errors.Is(err, channel.ErrEnded):
		return api.Errorf(api.CodeGuestError, "the sandbox stopped before port %d answered; the request was not sent again", port)
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		return api.Errorf(api.CodeGuestError, "port %d closed the connection without an answer; the request was not sent again", port)
	default:
		return api.Errorf(api.CodeGuestError, "port %d gave no valid HTTP answer: %.200s", port, err)
	}
}

// conclude counts a request, and tells the caller of an error.
func (h *Handler) conclude(w http.ResponseWriter, r *http.Request, err error) {
	switch {
	case err == nil:
		h.outcomes.answered.Inc()
	case r.Context().Err() != nil:
		// The caller may only have closed its write side, and must not read a 200.
		h.outcomes.count("abandoned")
		panic(http.ErrAbortHandler)
	case errors.Is(err, errCut):
		// Breaking the connection keeps a part from passing for the whole.
		h.outcomes.count("cut")
		panic(http.ErrAbortHandler)
	default:
		problem, ok := errors.AsType[*api.Error](err)
		if !ok {
			h.log.Error("cannot route a request", "host", r.Host, "error", err)
			problem = api.Errorf(api.CodeInternal, "the router failed; its log has the cause")
		}
		h.outcomes.count(string(problem.Code))
		writeProblem(w, r, problem)
	}
}

// outcomes counts requests by how they ended.
type outcomes struct {
	all      *prometheus.CounterVec
	answered prometheus.Counter
}

func newOutcomes(registry prometheus.Registerer) outcomes {
	all := promauto.With(registry).NewCounterVec(prometheus.CounterOpts{
		Name: "rouse_router_requests_total",
		Help: "Requests to sandboxes' ports, by outcome: answered by the app, abandoned by the caller, cut short, or an error code.",
	}, []string{"outcome"})
	return outcomes{all, all.WithLabelValues("answered")}
}

func (o outcomes) count(outcome string) { o.all.WithLabelValues(outcome).Inc() }
