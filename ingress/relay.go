package ingress

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"time"

	"github.com/rouse-vm/rouse/api"
)

// nodeWait is how long a request waits for a node that is restarting.
const nodeWait = 30 * time.Second

// RelayConfig sets up a Relay.
type RelayConfig struct {
	// Node is the URL of the node's listener for ports.
	Node *url.URL
	// Token is the node's relay token.
	Token string
	// Roots replaces the system's, for a node on HTTPS.
	Roots  *x509.CertPool
	Logger *slog.Logger
}

// Relay is a router in another process than the node. Only the node can admit a
// request and hold off a park in one step, and the bytes pass through it anyway, so
// a Relay knows no sandbox: it hands each request to the node's Gateway, once.
//
// The link is HTTP/1.1 with a connection for each request in flight, so that one
// which is held or stalled delays no other. A Relay needs no closing: its kept
// connections expire.
type Relay struct {
	token string
	pool  *pool
	log   *slog.Logger
}

// NewRelay connects to nothing until the first request.
func NewRelay(config RelayConfig) *Relay {
	to := link{address: config.Node.Host}
	if config.Node.Port() == "" {
		to.address += ":" + config.Node.Scheme
	}
	if config.Node.Scheme == "https" {
		to.tls = &tls.Config{ServerName: config.Node.Hostname(), RootCAs: config.Roots, NextProtos: []string{"http/1.1"}}
	}
	return &Relay{token: config.Token, log: config.Logger, pool: newPool(peer{connect: to.connect, portWait: nodeWait, node: true})}
}

func (rl *Relay) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	err := rl.serve(w, r)
	if err == nil {
		return
	}
	AbortIfCut(r, err)
	problem, explained := errors.AsType[*api.Error](err)
	if !explained {
		// The cause names the node's address, and the caller may be anyone.
		rl.log.Error("cannot relay a request to roused", "host", r.Host, "error", err)
		problem = api.Errorf(api.CodeGuestError, "roused gave no answer; the request was not sent again")
		if _, undelivered := errors.AsType[*dialError](err); undelivered {
			problem = api.Errorf(api.CodeUnavailable, "the router cannot reach roused; its log has the cause")
		}
	}
	writeProblem(w, r, problem)
}

func (rl *Relay) serve(w http.ResponseWriter, r *http.Request) error {
	if r.Header[RelayHeader] != nil {
		return api.Errorf(api.CodeUnavailable, "this request has already been relayed: the router's node must be the --listen address of roused")
	}
	onward, err := NewOnward(w, r)
	if err != nil {
		return err
	}
	return onward.Send(&Hop{rl.pool}, rl.token)
}

// Serves asks the node whether a host name is one that a certificate may be got for.
func (rl *Relay) Serves(ctx context.Context, host string) (bool, error) {
	// A name from a TLS handshake can hold any bytes.
	name, err := ParseDomain(host)
	if err != nil {
		return false, nil
	}
	c, err := rl.pool.take(ctx)
	if err != nil {
		return false, err
	}
	reusable := false
	defer func() { rl.pool.release(c, reusable) }()
	unwatch := context.AfterFunc(ctx, c.close)
	defer unwatch()

	c.budget = maxResponseHeader
	if _, err := fmt.Fprintf(c.stream, "HEAD / HTTP/1.1\r\nHost: %s\r\n%s: %s %s\r\n\r\n", name, RelayHeader, rl.token, askWord); err != nil {
		return false, err
	}
	response, err := http.ReadResponse(c.reader, &http.Request{Method: http.MethodHead})
	if err != nil {
		return false, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusNoContent && response.StatusCode != http.StatusNotFound {
		return false, fmt.Errorf("roused answered %s: check the node's address and the relay token", response.Status)
	}
	reusable = !response.Close && unwatch()
	return response.StatusCode == http.StatusNoContent, nil
}
