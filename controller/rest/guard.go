package rest

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/danielgtaylor/huma/v2"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/internal/grant"
)

// rule says which session tokens may call a route. A route with no rule is for the admin alone.
type rule struct {
	// anyOf are the capabilities of which one is needed. If empty, every token will do.
	anyOf []api.Capability
	// filtered says that the handler keeps a limited token within its sandbox.
	filtered bool
}

// ruleKey is where an operation has its rule, and how OpenAPI shows it.
const ruleKey = "x-capabilities"

// needs opens a route to session tokens with any one of some capabilities. A token
// that is limited to a sandbox can call it only if its {sb} is that sandbox. A
// handler that reaches a port must also call the grant's Check with that port.
func needs(op huma.Operation, anyOf ...api.Capability) huma.Operation {
	return withRule(op, rule{anyOf: anyOf})
}

// filtered is needs for a route with no {sb}, whose handler applies the token's limit.
func filtered(op huma.Operation, anyOf ...api.Capability) huma.Operation {
	return withRule(op, rule{anyOf: anyOf, filtered: true})
}

func withRule(op huma.Operation, r rule) huma.Operation {
	op.Metadata = map[string]any{ruleKey: r}
	op.Extensions = map[string]any{ruleKey: append([]api.Capability{}, r.anyOf...)}
	return op
}

// noteRule sees every operation as it is added.
func (s *server) noteRule(_ *huma.OpenAPI, op *huma.Operation) {
	if r, ok := op.Metadata[ruleKey].(rule); ok {
		s.rules[op.Method+" "+op.Path] = r
	}
}

// The grant travels in the context, which is all that huma gives a handler.
type grantKey struct{}

// callerOf returns the grant of the request that ctx belongs to.
func callerOf(ctx context.Context) *grant.Grant { return ctx.Value(grantKey{}).(*grant.Grant) }

// authenticate reads a request's bearer token.
func (s *server) authenticate(r *http.Request) (*grant.Grant, error) {
	token := grant.Bearer(r)
	if token == "" {
		return nil, api.Errorf(api.CodeUnauthorized, "the bearer token is missing: the admin's is in admin.token in the server's data folder")
	}
	return s.keys.Authenticate(token)
}

// guardedMux checks each route's rule before its handler runs.
type guardedMux struct {
	*http.ServeMux
	server *server
}

func (m guardedMux) HandleFunc(pattern string, handler func(http.ResponseWriter, *http.Request)) {
	m.Handle(pattern, http.HandlerFunc(handler))
}

func (m guardedMux) Handle(pattern string, handler http.Handler) {
	m.ServeMux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != healthPath {
			if err := m.server.authorise(r, pattern); err != nil {
				m.server.refuseStream(w, r, err)
				return
			}
		}
		handler.ServeHTTP(w, r)
	})
}

func (s *server) authorise(r *http.Request, pattern string) error {
	caller := callerOf(r.Context())
	rule, open := s.rules[pattern]
	switch {
	case caller.IsAdmin():
		return nil
	case !open:
		return api.Errorf(api.CodeForbidden, "only the admin token can do this, and this is a session token")
	case len(rule.anyOf) > 0 && !slices.ContainsFunc(rule.anyOf, caller.Has):
		names := strings.ReplaceAll(strings.Trim(fmt.Sprint(rule.anyOf), "[]"), " ", " or ")
		return api.Errorf(api.CodeForbidden, "this needs the %s capability, which the token does not have", names)
	case caller.SandboxID == "" || rule.filtered:
		return nil
	}
	if err := s.checkWithin(caller, r.PathValue("sb")); err != nil {
		return err
	}
	// The name could pass to another sandbox before the handler looks it up.
	r.SetPathValue("sb", caller.SandboxID)
	return nil
}

// checkWithin checks that an ID or name means the sandbox that a token is limited to.
func (s *server) checkWithin(caller *grant.Grant, ref string) error {
	if route, err := s.controller.Route(ref); err != nil || route.ID != caller.SandboxID {
		return caller.ErrLimited()
	}
	return nil
}
