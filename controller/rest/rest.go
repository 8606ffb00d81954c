// Package rest serves the controller over HTTP, and describes itself in OpenAPI.
package rest

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"path"
	"strings"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humago"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/controller"
	"github.com/rouse-vm/rouse/internal/grant"
)

// Config is what the API serves.
type Config struct {
	Controller *controller.Controller
	// Keys knows the bearer tokens.
	Keys grant.Authenticator
	// Tunnels serves the routes of tunnels and SSH, and has written nothing if it
	// returns an error. Without it, those routes do not exist.
	Tunnels func(http.ResponseWriter, *http.Request) error
	// Metrics is served at /metrics. Without it, that path does not exist.
	Metrics prometheus.Gatherer
	Version string
	// Logger gets a line for each request, and the errors that callers see only as "internal". By default slog's.
	Logger *slog.Logger
}

// server holds the routes. One with typed JSON is added by huma.Register(s.api, ...),
// one that streams by s.stream. Either kind just returns its errors: an *api.Error
// in the chain goes to the caller, and any other only to the log. A route is for the
// admin token alone, unless its description is wrapped in needs or filtered.
type server struct {
	controller *controller.Controller
	log        *slog.Logger
	mux        guardedMux
	api        huma.API
	keys       grant.Authenticator
	// rules and actions are by the mux's pattern.
	rules   map[string]rule
	actions map[string]action
}

// New returns the API's handler.
func New(config Config) http.Handler {
	s := &server{
		controller: config.Controller,
		log:        config.Logger,
		keys:       config.Keys,
		rules:      map[string]rule{},
		actions:    map[string]action{},
	}
	s.mux = guardedMux{http.NewServeMux(), s}
	if s.log == nil {
		s.log = slog.Default()
	}
	s.api = humago.New(s.mux, s.humaConfig(config.Version))
	for _, register := range []func(){
		s.registerSandboxes,
		s.registerSnapshots,
		s.registerOperations,
		s.registerProcesses,
		s.registerFiles,
		s.registerNetwork,
		s.registerImages,
		s.registerWorkspace,
		s.registerAccess,
		s.registerAudit,
		s.registerNodes,
	} {
		register()
	}
	if config.Tunnels != nil {
		s.registerTunnels(config.Tunnels)
	}
	s.registerService(config.Metrics)
	s.mux.ServeMux.HandleFunc("/", s.unrouted)
	return s
}

func (s *server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Cache-Control", "no-store")
	caller, err := s.authenticate(r)
	x := s.begin(w, r, caller, grant.Bearer(r))
	defer x.end()
	w, r = x, r.WithContext(context.WithValue(r.Context(), exchangeKey{}, x))
	if r.URL.Path != healthPath {
		if err != nil {
			w.Header().Set("WWW-Authenticate", "Bearer")
			s.fail(w, r, err)
			return
		}
		var release func()
		r, release = caller.Hold(w, r.WithContext(context.WithValue(r.Context(), grantKey{}, caller)))
		defer release()
	}
	if err := checkTarget(r); err != nil {
		s.fail(w, r, err)
		return
	}
	s.mux.ServeHTTP(w, r)
}

// checkTarget refuses a URL that net/http would quietly take for another.
func checkTarget(r *http.Request) error {
	// The mux would redirect, and /v1/sandboxes//park would then mean a sandbox named park.
	if escaped := r.URL.EscapedPath(); path.Clean(escaped) != escaped {
		return noSuchPath(r)
	}
	// A filter that is dropped selects too much.
	query, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		return api.Errorf(api.CodeInvalid, "the query is not URL-encoded: %v", err)
	}
	for name, values := range query {
		if len(values) > 1 && name != "label" {
			return api.Invalid(fmt.Sprintf("%.64s", name), "is given %d times, and takes one value", len(values))
		}
	}
	return nil
}

// unrouted answers in place of the mux, whose own 404 and 405 are plain text.
func (s *server) unrouted(w http.ResponseWriter, r *http.Request) {
	var allowed []string
	for _, method := range []string{http.MethodGet, http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete} {
		if _, pattern := s.mux.Handler(&http.Request{Method: method, URL: r.URL}); pattern != "/" {
			allowed = append(allowed, method)
		}
	}
	if len(allowed) == 0 {
		s.fail(w, r, noSuchPath(r))
		return
	}
	w.Header().Set("Allow", strings.Join(allowed, ", "))
	s.fail(w, r, api.Errorf(api.CodeMethodNotAllowed, "%.200q takes %s", r.URL.Path, strings.Join(allowed, ", ")))
}

func noSuchPath(r *http.Request) error {
	return api.Errorf(api.CodeNotFound, "the API has no path %.200q: /openapi.json lists them", r.URL.Path)
}
