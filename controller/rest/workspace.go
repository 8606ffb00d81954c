package rest

import (
	"context"
	"net/http"

	"github.com/danielgtaylor/huma/v2"

	"github.com/rouse-vm/rouse/api"
)

// NamePath is the name of an image, template or secret in a route's path.
type NamePath struct {
	Name string `path:"name"`
}

type namedBody[T any] struct {
	NamePath
	Body T
}

func (s *server) registerWorkspace() {
	const tag = "Workspace"
	huma.Register(s.api, needs(route(http.MethodGet, "/v1/info", tag, "getInfo", "Describe the server"), api.CapabilityRead, api.CapabilityMetrics),
		func(ctx context.Context, _ *struct{}) (*reply[api.Info], error) {
			return answer(s.controller.Info(ctx), nil)
		})
	huma.Register(s.api, route(http.MethodGet, "/v1/policy", tag, "getPolicy", "Read the workspace policy"),
		func(ctx context.Context, _ *struct{}) (*reply[api.Policy], error) {
			return answer(s.controller.Policy(ctx))
		})
	huma.Register(s.api, route(http.MethodPut, "/v1/policy", tag, "setPolicy", "Replace the workspace's ceilings, and set the named gates"),
		func(ctx context.Context, in *struct{ Body api.Policy }) (*reply[api.Policy], error) {
			return answer(s.controller.SetPolicy(ctx, in.Body))
		})
	s.registerTemplates()
	s.registerSecrets()
}

func (s *server) registerTemplates() {
	const tag, one = "Templates", "/v1/templates/{name}"
	huma.Register(s.api, route(http.MethodGet, "/v1/templates", tag, "listTemplates", "List templates"),
		func(ctx context.Context, _ *struct{}) (*reply[api.Page[api.Template]], error) {
			return answerList(s.controller.Templates(ctx))
		})
	huma.Register(s.api, route(http.MethodGet, one, tag, "getTemplate", "Read a template"),
		func(ctx context.Context, in *NamePath) (*reply[api.Template], error) {
			return answer(s.controller.Template(ctx, in.Name))
		})
	huma.Register(s.api, route(http.MethodPut, one, tag, "putTemplate", "Create or replace a template"),
		func(ctx context.Context, in *namedBody[api.Template]) (*reply[api.Template], error) {
			if in.Body.Name != "" && in.Body.Name != in.Name {
				return nil, api.Invalid("name", "is %.64q in the body and %.64q in the path", in.Body.Name, in.Name)
			}
			in.Body.Name = in.Name
			return answer(s.controller.PutTemplate(ctx, in.Body))
		})
	huma.Register(s.api, route(http.MethodDelete, one, tag, "removeTemplate", "Remove a template"),
		func(ctx context.Context, in *NamePath) (*struct{}, error) {
			return nil, s.controller.RemoveTemplate(ctx, in.Name)
		})
}

func (s *server) registerSecrets() {
	const tag, one = "Secrets", "/v1/secrets/{name}"
	huma.Register(s.api, route(http.MethodGet, "/v1/secrets", tag, "listSecrets", "List secrets, without their values"),
		func(ctx context.Context, _ *struct{}) (*reply[api.Page[api.Secret]], error) {
			return answerList(s.controller.Secrets(ctx))
		})
	huma.Register(s.api, route(http.MethodPut, one, tag, "putSecret", "Create or change a secret"),
		func(ctx context.Context, in *namedBody[api.SecretRequest]) (*reply[api.SecretChange], error) {
			return answer(s.controller.PutSecret(ctx, in.Name, in.Body))
		})
	huma.Register(s.api, route(http.MethodDelete, one, tag, "removeSecret", "Remove a secret"),
		func(ctx context.Context, in *NamePath) (*struct{}, error) {
			return nil, s.controller.RemoveSecret(ctx, in.Name)
		})
}
