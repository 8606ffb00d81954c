package node

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/cluster"
	"github.com/rouse-vm/rouse/controller"
	"github.com/rouse-vm/rouse/ingress"
	"github.com/rouse-vm/rouse/internal/grant"
)

const (
	// followLimit is above the time for which a node waits for its busy sandboxes.
	followLimit      = time.Minute
	maxSecretRequest = 1 << 20
)

// spreading is the owner's API. It holds back the answer to a write until every node
// that is up has the result, so the caller's next request finds it wherever that goes.
func (n *Node) spreading(rest http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !cluster.WritesWorkspace(r) || !n.state.Load().Owner {
			rest.ServeHTTP(w, r)
			return
		}
		secret, ofSecret := strings.CutPrefix(r.URL.Path, "/v1/secrets/")
		if ofSecret && r.Method == http.MethodDelete && n.isAdmin(r) {
			if problem := n.checkUnused(r.Context(), secret); problem != nil {
				ingress.WriteProblem(w, r, problem)
				return
			}
		}
		var body strings.Builder
		if ofSecret {
			r.Body = io.NopCloser(io.TeeReader(io.LimitReader(r.Body, maxSecretRequest+1), &body))
		}
		answer := cluster.NewRecording()
		rest.ServeHTTP(heldBack{answer, http.NewResponseController(w)}, r)
		// A write can be made and still fail, as when its caller goes away. One that is
		// refused must not cost a round of the nodes.
		if answer.OK() || answer.Status >= http.StatusInternalServerError {
			ctx := context.WithoutCancel(r.Context())
			synced := n.spread(ctx)
			if ofSecret && r.Method == http.MethodPut && answer.OK() {
				n.followSecret(ctx, synced, secret, body.String(), answer)
			}
		}
		answer.Replay(w)
	})
}

// heldBack lets the API go on limiting how long a body may take.
type heldBack struct {
	*cluster.Recording
	conn *http.ResponseController
}

func (h heldBack) SetReadDeadline(deadline time.Time) error { return h.conn.SetReadDeadline(deadline) }

func (n *Node) isAdmin(r *http.Request) bool {
	caller, err := n.control.Keys().Authenticate(grant.Bearer(r))
	return err == nil && caller.IsAdmin()
}

// spread returns the nodes that have the new records. The others fetch them when they can.
func (n *Node) spread(ctx context.Context) (synced []*cluster.Peer) {
	if err := n.revise(ctx); err != nil {
		n.log.Error("cannot hand the workspace's records to the other nodes", "error", err)
		return nil
	}
	n.roster.Freshen()
	for _, result := range cluster.Each(n.without(n.roster.Peers()), func(p *cluster.Peer) (bool, error) {
		return cluster.Ask[bool](ctx, p, cluster.AskLimit, http.MethodPost, cluster.PathWorkspace, url.Values{"owner": {n.config.Name}})
	}) {
		if result.Err == nil {
			synced = append(synced, result.Peer)
		} else if result.Peer.Up() {
			n.log.Warn("a node has yet to take a change to the workspace", "node", result.Peer.Name, "error", result.Err)
		}
	}
	return synced
}

// checkUnused needs every node, since a sandbox cannot boot without its secret.
func (n *Node) checkUnused(ctx context.Context, secret string) *api.Error {
	users := n.control.SecretUsers(secret)
	for _, result := range cluster.Each(n.without(n.roster.Peers()), func(p *cluster.Peer) ([]string, error) {
		return cluster.Ask[[]string](ctx, p, cluster.AskLimit, http.MethodGet, cluster.PathSecret, url.Values{"name": {secret}})
	}) {
		if result.Err != nil {
			return api.Errorf(api.CodeUnavailable, "node %s is down, and may have sandboxes that need this secret", result.Peer.Name)
		}
		users = append(users, result.Value...)
	}
	problem, _ := errors.AsType[*api.Error](controller.CheckUnused(secret, users))
	return problem
}

// followSecret adds the other nodes' stale sandboxes and redeliveries to the owner's answer.
func (n *Node) followSecret(ctx context.Context, peers []*cluster.Peer, secret, body string, answer *cluster.Recording) {
	request := cluster.Peek[api.SecretRequest]([]byte(body))
	change := cluster.Peek[api.SecretChange](answer.Body.Bytes())
	query := url.Values{"name": {secret}, "redeliver": {strconv.FormatBool(request.Redeliver)}}
	for _, result := range cluster.Each(peers, func(p *cluster.Peer) (api.SecretChange, error) {
		return cluster.Ask[api.SecretChange](ctx, p, followLimit, http.MethodPost, cluster.PathSecret, query)
	}) {
		change.Stale, change.Operations = append(change.Stale, result.Value.Stale...), append(change.Operations, result.Value.Operations...)
	}
	slices.Sort(change.Stale)
	answer.Body.Reset()
	answer.Fields.Del("Content-Length")
	_ = json.NewEncoder(&answer.Body).Encode(change)
}
