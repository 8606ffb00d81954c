// Package front takes callers' requests at any member of a cluster, and passes each to
// the node that can answer it. It decides nothing else: that node authorises the
// request, admits it, and counts it as activity.
//
// A request is sent a second time only when it is known that no node has served it.
package front

import (
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/cluster"
	"github.com/rouse-vm/rouse/controller"
	"github.com/rouse-vm/rouse/ingress"
)

var errNoNode = api.Errorf(api.CodeUnavailable, "no node of the cluster is up")

// Config is what a Front is made of.
type Config struct {
	Directory  cluster.Directory
	Domain     ingress.Domain
	AdminToken string
	// Local, if not nil, is the node in this process.
	Local   *Local
	Metrics *prometheus.Registry
	Logger  *slog.Logger
}

// Local is a node whose ports are served without a hop.
type Local struct {
	Holds func(controller.Handle) controller.Holding
	Ports http.Handler
}

// Front keeps nothing but a cache.
type Front struct {
	config   Config
	roster   *cluster.Roster
	places   *places
	placer   placer
	log      *slog.Logger
	failures prometheus.Counter
}

// New returns a front, which needs no closing.
func New(config Config) *Front {
	return &Front{
		config: config, roster: config.Directory.Roster, places: newPlaces(config.Directory, config.Metrics), log: config.Logger,
		failures: promauto.With(config.Metrics).NewCounter(prometheus.CounterOpts{
			Name: "rouse_cluster_unavailable_total", Help: "Requests that this member answered with 503 itself, for want of a node or of Redis.",
		}),
	}
}

// toHolder passes a request to the node that has a handle. If none has, any node gives
// the refusal, so that it is in the same words and order as from a roused on its own.
func (f *Front) toHolder(w http.ResponseWriter, r *http.Request, door string, handle controller.Handle) error {
	onward, err := ingress.NewOnward(w, r)
	if err != nil {
		return err
	}
	if peer := f.places.known(handle); peer != nil {
		if err := toLastHolder(r.Context(), onward, peer, door, handle); !errors.Is(err, ingress.ErrMisdirected) && !errors.Is(err, ingress.ErrUnreached) {
			return sent(peer, err)
		}
		f.places.forget(handle)
	}
	peer, err := f.places.find(r.Context(), handle)
	if err != nil {
		return err
	}
	if peer == nil {
		return f.sendToAny(onward, door)
	}
	return sent(peer, onward.Send(peer.Hop, door))
}

// toLastHolder has the node make sure that it still has the handle, since a name may have moved on.
func toLastHolder(ctx context.Context, onward ingress.Onward, peer *cluster.Peer, door string, handle controller.Handle) error {
	if !onward.Streams() {
		return onward.Send(peer.Hop, door+" "+string(handle))
	}
	if holding, _ := peer.Holds(ctx, handle); holding != controller.Held {
		return ingress.ErrMisdirected
	}
	return onward.Send(peer.Hop, door)
}

func (f *Front) toAny(w http.ResponseWriter, r *http.Request, door string) error {
	onward, err := ingress.NewOnward(w, r)
	if err != nil {
		return err
	}
	return f.sendToAny(onward, door)
}

func (f *Front) sendToAny(onward ingress.Onward, door string) error {
	for _, peer := range f.anyOrder() {
		if err := onward.Send(peer.Hop, door); !errors.Is(err, ingress.ErrUnreached) {
			return sent(peer, err)
		}
	}
	return errNoNode
}

// anyOrder lists the nodes that are up, in a random order.
func (f *Front) anyOrder() (peers []*cluster.Peer) {
	for range 2 {
		for _, peer := range f.roster.Peers() {
			if peer.Up() {
				peers = append(peers, peer)
			}
		}
		if len(peers) > 0 {
			break
		}
		f.roster.Freshen()
	}
	rand.Shuffle(len(peers), func(i, j int) { peers[i], peers[j] = peers[j], peers[i] })
	return peers
}

// toPeer passes a request to one node.
func toPeer(w http.ResponseWriter, r *http.Request, peer *cluster.Peer) error {
	onward, err := ingress.NewOnward(w, r)
	if err != nil {
		return err
	}
	return sent(peer, onward.Send(peer.Hop, cluster.DoorAPI))
}

// sent turns what came of sending a request into the caller's terms. The cause is kept
// for the log, since it names the node's address and the caller may be anyone.
func sent(peer *cluster.Peer, err error) error {
	switch {
	case err == nil:
		return nil
	case api.CodeOf(err) != "":
		return err
	case errors.Is(err, ingress.ErrUnreached):
		return errors.Join(peer.ErrDown(), err)
	default:
		return errors.Join(api.Errorf(api.CodeUnavailable, "node %s was lost before it answered; the request may have run, and was not sent again", peer.Name), err)
	}
}

// conclude tells the caller of an error.
func (f *Front) conclude(w http.ResponseWriter, r *http.Request, err error) {
	if err == nil {
		return
	}
	ingress.AbortIfCut(r, err)
	problem, explained := errors.AsType[*api.Error](err)
	if !explained {
		f.log.Error("cannot pass a request to a node", "host", r.Host, "error", err)
		problem = api.Errorf(api.CodeInternal, "the router failed; its log has the cause")
	}
	if problem.Code == api.CodeUnavailable {
		f.log.Debug("a request found no node", "host", r.Host, "error", err)
		f.failures.Inc()
	}
	ingress.WriteProblem(w, r, problem)
}
