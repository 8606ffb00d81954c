package front

import (
	"bytes"
	"cmp"
	"crypto/subtle"
	"errors"
	"io"
	"net/http"
	"net/url"
	"path"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/cluster"
	"github.com/rouse-vm/rouse/controller"
	"github.com/rouse-vm/rouse/controller/access"
	"github.com/rouse-vm/rouse/controller/rest"
	"github.com/rouse-vm/rouse/controller/spec"
	"github.com/rouse-vm/rouse/ingress"
	"github.com/rouse-vm/rouse/internal/grant"
)

// The limits on a body that the front reads, which are the API's own.
const (
	maxBody   = 1 << 20
	bodyLimit = 30 * time.Second
	// maxID is above the length of any ID.
	maxID = 64
)

// route serves a request, or returns an error having written nothing.
type route func(http.ResponseWriter, *http.Request) error

// API serves the whole cluster's REST API.
func (f *Front) API() http.Handler {
	mux := http.NewServeMux()
	for pattern, serve := range map[string]route{
		"POST /v1/sandboxes":        f.known(f.create),
		"POST /v1/snapshots/import": f.known(f.importSnapshot),
		"GET /v1/sandboxes":         f.unlessOfOne(f.known(f.listSandboxes), "sandbox", "parent", "lineage"),
		"GET /v1/events":            f.unlessOfOne(f.known(f.listLog), "sandbox"),
		"GET /v1/audit":             f.known(f.listAudit),
		"GET /v1/tokens":            f.unlessOfOne(f.known(f.listTokens), "sandbox"),
		"POST /v1/tokens":           f.known(f.createToken),
		"DELETE /v1/tokens/{id}":    f.known(f.revokeToken),
		"GET /v1/nodes":             f.known(f.listNodes),
		"PATCH /v1/nodes/{name}":    f.known(f.updateNode),
		"DELETE /v1/nodes/{name}":   f.known(f.forgetNode),
		"GET /v1/info":              f.info,

		"/v1/sandboxes/{sb}":          f.toSandbox,
		"/v1/sandboxes/{sb}/{any...}": f.toSandbox,
		"/v1/snapshots/{id}":          f.byID(controller.HandleSnapshot),
		"/v1/snapshots/{id}/{any...}": f.byID(controller.HandleSnapshot),
		"/v1/operations/{id}":         f.byID(controller.HandleOperation),
		"/":                           f.toWorkspace,
	} {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) { f.concludeAPI(w, r, serve(w, r)) })
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r.Header.Set(api.RequestIDHeader, rest.RequestID(r))
		escaped, reads := r.URL.EscapedPath(), r.Method == http.MethodGet || r.Method == http.MethodHead
		_, badQuery := url.ParseQuery(r.URL.RawQuery)
		switch sandbox := limitOf(r); {
		case escaped == "/healthz" && reads:
			_, _ = io.WriteString(w, "ok\n")
		case escaped == "/metrics" && reads && sandbox == "":
			f.concludeAPI(w, r, f.metrics(w, r))
		case path.Clean(escaped) != escaped || badQuery != nil:
			f.concludeAPI(w, r, f.toAny(w, r, cluster.DoorAPI))
		case sandbox != "":
			// Only that sandbox's node knows the token, and there is nothing for it elsewhere.
			f.concludeAPI(w, r, f.toHolder(w, r, cluster.DoorAPI, controller.HandleSandbox.Of(sandbox)))
		default:
			mux.ServeHTTP(w, r)
		}
	})
}

func (f *Front) concludeAPI(w http.ResponseWriter, r *http.Request, err error) {
	if err != nil {
		stamp(w, r)
	}
	f.conclude(w, r, err)
}

// stamp gives an answer that the front makes itself the ID that the nodes have logged.
func stamp(w http.ResponseWriter, r *http.Request) http.ResponseWriter {
	w.Header().Set(api.RequestIDHeader, r.Header.Get(api.RequestIDHeader))
	return w
}

// limitOf returns the ID of the sandbox that a request's token says it is limited to, if any.
func limitOf(r *http.Request) string {
	if id := access.SandboxOf(cmp.Or(grant.Bearer(r), r.Header.Get(ingress.TokenHeader))); spec.IsSandboxID(id) {
		return id
	}
	return ""
}

// known keeps callers without a token from a route that writes to Redis or asks every node.
func (f *Front) known(serve route) route {
	return func(w http.ResponseWriter, r *http.Request) error {
		if _, err := f.caller(r); err != nil {
			return f.refuse(w, r, err)
		}
		return serve(w, r)
	}
}

// refuse leaves it to a node to refuse a token, so that the answer and its record are the usual ones.
func (f *Front) refuse(w http.ResponseWriter, r *http.Request, err error) error {
	if api.CodeOf(err) == api.CodeUnauthorized {
		return f.toAny(w, r, cluster.DoorAPI)
	}
	return err
}

func (f *Front) isAdmin(r *http.Request) bool {
	return subtle.ConstantTimeCompare([]byte(grant.Bearer(r)), []byte(f.config.AdminToken)) == 1
}

// caller asks a node whose token a request has.
func (f *Front) caller(r *http.Request) (api.Token, error) {
	if f.isAdmin(r) {
		return api.Token{Kind: api.TokenAdmin, Capabilities: api.Capabilities()}, nil
	}
	ask := r.Clone(r.Context())
	ask.Method, ask.Header = http.MethodGet, http.Header{"Authorization": r.Header["Authorization"]}
	answer := cluster.NewRecording()
	if err := f.toAny(answer, rewritten(ask, "/v1/capabilities", nil), cluster.DoorAPI); err != nil {
		return api.Token{}, err
	}
	if problem := answer.Problem(); problem != nil {
		return api.Token{}, problem
	}
	return cluster.Peek[api.Permissions](answer.Body.Bytes()).Token, nil
}

// metrics are each member's own.
func (f *Front) metrics(w http.ResponseWriter, r *http.Request) error {
	caller, err := f.caller(r)
	if err != nil {
		return f.refuse(w, r, err)
	}
	if !slices.Contains(caller.Capabilities, api.CapabilityMetrics) {
		return f.toAny(w, r, cluster.DoorAPI) // which refuses it, and records that
	}
	promhttp.HandlerFor(f.config.Metrics, promhttp.HandlerOpts{ErrorHandling: promhttp.ContinueOnError}).ServeHTTP(w, r)
	return nil
}

func (f *Front) toSandbox(w http.ResponseWriter, r *http.Request) error {
	ref := r.PathValue("sb")
	// A retry by name must not reach another sandbox that has taken the name on another node.
	if handle := sandboxHandle(ref); handle != "" && !spec.IsSandboxID(ref) && startsOperation(r) && r.Header.Get(keyHeader) != "" {
		return f.known(func(w http.ResponseWriter, r *http.Request) error { return f.startByName(w, r, handle) })(w, r)
	}
	return f.toRef(w, r, ref)
}

func (f *Front) toRef(w http.ResponseWriter, r *http.Request, ref string) error {
	handle := sandboxHandle(ref)
	if handle == "" {
		return f.toAny(w, r, cluster.DoorAPI)
	}
	err := f.toHolder(w, r, cluster.DoorAPI, handle)
	f.noteOperation(w.Header(), f.places.known(handle))
	return err
}

// noteOperation saves a search for an operation that the caller is about to wait for.
func (f *Front) noteOperation(header http.Header, peer *cluster.Peer) {
	if folder, id := path.Split(header.Get("Location")); folder == "/v1/operations/" && peer != nil {
		f.places.note(controller.HandleOperation.Of(id), peer)
	}
}

// unlessOfOne sends a list that is narrowed to a sandbox to its node. Its forks and restores are there too.
func (f *Front) unlessOfOne(ofAll route, parameters ...string) route {
	return func(w http.ResponseWriter, r *http.Request) error {
		for _, parameter := range parameters {
			if ref := r.URL.Query().Get(parameter); ref != "" {
				return f.toRef(w, r, ref)
			}
		}
		return ofAll(w, r)
	}
}

// byID is for what is in no directory. The nodes are asked for it once.
func (f *Front) byID(kind controller.Handle) route {
	return func(w http.ResponseWriter, r *http.Request) error {
		id := r.PathValue("id")
		if len(id) > maxID || spec.CheckName("id", id) != nil {
			return f.toAny(w, r, cluster.DoorAPI)
		}
		serve := func(w http.ResponseWriter, r *http.Request) error {
			return f.toHolder(w, r, cluster.DoorAPI, kind.Of(id))
		}
		if f.places.known(kind.Of(id)) == nil {
			f.roster.Freshen()
			serve = f.known(serve)
		}
		return serve(w, r)
	}
}

// toWorkspace serves reads from any node's copy.
func (f *Front) toWorkspace(w http.ResponseWriter, r *http.Request) error {
	if cluster.WritesWorkspace(r) {
		return f.toOwner(w, r)
	}
	return f.toAny(w, r, cluster.DoorAPI)
}

func (f *Front) toOwner(w http.ResponseWriter, r *http.Request) error {
	f.roster.Freshen()
	owner := f.roster.Owner()
	if owner == nil {
		return api.Errorf(api.CodeUnavailable, "no node owns the workspace's records: start one with --workspace-owner")
	}
	onward, err := ingress.NewOnward(w, r)
	if err != nil {
		return err
	}
	switch err := onward.Send(owner.Hop, cluster.DoorOwner); {
	case errors.Is(err, ingress.ErrUnreached):
		return api.Errorf(api.CodeUnavailable, "node %s, which owns the images, templates, secrets, tokens and policy, is down: they can be used but not changed", owner.Name)
	case errors.Is(err, ingress.ErrMisdirected):
		return api.Errorf(api.CodeUnavailable, "node %s no longer owns the workspace's records, and this member has yet to read from Redis which does", owner.Name)
	default:
		return sent(owner, err)
	}
}

// createToken has a token that is limited to a sandbox made where that sandbox is, to go with it.
func (f *Front) createToken(w http.ResponseWriter, r *http.Request) error {
	body, err := readBody(w, r)
	if err != nil {
		return err
	}
	r = rewritten(r, r.URL.RequestURI(), body)
	if handle := sandboxHandle(cluster.Peek[api.TokenRequest](body).Sandbox); handle != "" {
		peer, err := f.holder(r.Context(), handle)
		if err != nil {
			return err
		} else if peer != nil {
			return toPeer(w, r, peer)
		}
	}
	return f.toOwner(w, r)
}

func (f *Front) revokeToken(w http.ResponseWriter, r *http.Request) error {
	id := r.PathValue("id")
	holder, _, unheard := cluster.Search(r.Context(), f.roster.Peers(), controller.HandleToken.Of(id[:min(len(id), maxID)]))
	if holder != nil {
		return toPeer(w, r, holder)
	}
	answer := cluster.NewRecording()
	if err := f.toOwner(answer, rewritten(r, r.URL.RequestURI(), nil)); err != nil {
		return err
	}
	if answer.Status == http.StatusNotFound && len(unheard) > 0 {
		return api.Errorf(api.CodeUnavailable, "it may be on node %s, which is down", unheard[0].Name)
	}
	answer.Replay(w)
	return nil
}

func readBody(w http.ResponseWriter, r *http.Request) ([]byte, error) {
	conn := http.NewResponseController(w)
	_ = conn.SetReadDeadline(time.Now().Add(bodyLimit))
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxBody))
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return nil, api.Errorf(api.CodeTooLarge, "the request body is over %s", api.Size(maxBody))
	} else if err != nil {
		return nil, api.Invalid("body", "cannot be read to its end: %v", err)
	}
	_ = conn.SetReadDeadline(time.Time{})
	return body, nil
}

// rewritten is a caller's request with another target, and a body that is at hand.
func rewritten(r *http.Request, target string, body []byte) *http.Request {
	r = r.Clone(r.Context())
	r.Header.Del("Expect")
	r.Header.Del("Upgrade")
	r.RequestURI, r.ContentLength, r.Body = target, int64(len(body)), io.NopCloser(bytes.NewReader(body))
	return r
}

// call makes a caller's request of one node, and keeps the answer.
func call(r *http.Request, peer *cluster.Peer, target string, body []byte) (*cluster.Recording, error) {
	answer := cluster.NewRecording()
	err := toPeer(answer, rewritten(r, target, body), peer)
	if err != nil && r.Context().Err() == nil && !errors.Is(err, ingress.ErrUnreached) {
		// The caller has had no part of it, so it is not too late for a status.
		problem, _ := errors.AsType[*api.Error](err)
		return nil, problem
	}
	return answer, err
}
