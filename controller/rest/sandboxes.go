package rest

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/danielgtaylor/huma/v2"

	"github.com/rouse-vm/rouse/api"
)

// SandboxPath is the sandbox in a route's path.
type SandboxPath struct {
	Sandbox string `path:"sb" doc:"The sandbox's ID or name."`
}

// sandboxAction starts an operation on a sandbox, with a body that may be left out.
type sandboxAction[Request any] struct {
	SandboxPath
	Starting
	Body *Request
}

type createInput struct {
	Starting
	Body *api.CreateRequest
}

type removeInput struct {
	SandboxPath
	Starting
}

type updateInput struct {
	SandboxPath
	Body api.UpdateRequest
}

type listInput struct {
	Sandbox string   `query:"sandbox" doc:"Only the sandbox with this ID or name."`
	Status  string   `query:"status" doc:"Only this status, in either case. Without it, all but TERMINATED."`
	Labels  []string `query:"label,explode" doc:"KEY=VALUE. A sandbox must have every label given."`
	Parent  string   `query:"parent" doc:"Only the forks and restores of the sandbox with this ID or name."`
	Lineage string   `query:"lineage" doc:"Only the lineage of the sandbox with this ID or name."`
	Paged
}

func (s *server) registerSandboxes() {
	const tag, all, one = "Sandboxes", "/v1/sandboxes", "/v1/sandboxes/{sb}"
	startRoute(s, route(http.MethodPost, all, tag, "createSandbox", "Create a sandbox"),
		func(ctx context.Context, in *createInput) (api.Operation, error) {
			return s.controller.Create(ctx, orZero(in.Body), in.IdempotencyKey)
		})
	huma.Register(s.api, filtered(route(http.MethodGet, all, tag, "listSandboxes", "List sandboxes"), api.CapabilityRead), s.listSandboxes)
	huma.Register(s.api, needs(route(http.MethodGet, one, tag, "getSandbox", "Read a sandbox")),
		func(ctx context.Context, in *SandboxPath) (*reply[api.Sandbox], error) {
			sandbox, err := s.controller.Get(ctx, in.Sandbox)
			return answer(visible(ctx, sandbox), err)
		})
	huma.Register(s.api, route(http.MethodPatch, one, tag, "updateSandbox", "Change the named settings of a sandbox"),
		func(ctx context.Context, in *updateInput) (*reply[api.Sandbox], error) {
			return answer(s.controller.Update(ctx, in.Sandbox, in.Body))
		})
	startRoute(s, route(http.MethodDelete, one, tag, "removeSandbox", "Remove a sandbox and its snapshots"),
		func(ctx context.Context, in *removeInput) (api.Operation, error) {
			return s.controller.Remove(ctx, in.Sandbox, in.IdempotencyKey)
		})
	huma.Register(s.api, needs(route(http.MethodGet, one+"/stats", tag, "getStats", "Read what a sandbox uses on the host"), api.CapabilityRead, api.CapabilityMetrics),
		func(ctx context.Context, in *SandboxPath) (*reply[api.Stats], error) {
			return answer(s.controller.Stats(ctx, in.Sandbox))
		})
	actionRoute(s, needs(route(http.MethodPost, one+"/park", tag, "parkSandbox", "Park a sandbox"), api.CapabilityLifecycle), s.controller.Park)
	actionRoute(s, needs(route(http.MethodPost, one+"/wake", tag, "wakeSandbox", "Wake a parked or failed sandbox"), api.CapabilityLifecycle), s.controller.Wake)
	actionRoute(s, route(http.MethodPost, one+"/fork", tag, "forkSandbox", "Fork a sandbox"), s.controller.Fork)
	actionRoute(s, route(http.MethodPost, one+"/upgrade", tag, "upgradeSandbox", "Move a sandbox to another image, or back"), s.controller.Upgrade)
}

func actionRoute[Request any](s *server, description huma.Operation, start func(context.Context, string, Request, string) (api.Operation, error)) {
	startRoute(s, description, func(ctx context.Context, in *sandboxAction[Request]) (api.Operation, error) {
		return start(ctx, in.Sandbox, orZero(in.Body), ownKey(ctx, in.IdempotencyKey))
	})
}

func (s *server) listSandboxes(ctx context.Context, in *listInput) (*reply[api.Page[api.Sandbox]], error) {
	only, err := s.narrow(ctx, in.Sandbox)
	// These would tell a limited token which other sandboxes exist.
	_, parentErr := s.narrow(ctx, in.Parent)
	_, lineageErr := s.narrow(ctx, in.Lineage)
	if err := cmp.Or(err, parentErr, lineageErr); err != nil {
		return nil, err
	}
	filter := api.SandboxFilter{
		Sandbox: only,
		Status:  api.Status(strings.ToUpper(in.Status)),
		Labels:  api.Labels{},
		Parent:  in.Parent,
		Lineage: in.Lineage,
		Paging:  in.paging(),
	}
	if filter.Status != "" && !slices.Contains(api.Statuses(), filter.Status) {
		return nil, api.Invalid("status", "%.64q is not one of %s", in.Status, strings.Trim(fmt.Sprint(api.Statuses()), "[]"))
	}
	for _, label := range in.Labels {
		key, value, ok := strings.Cut(label, "=")
		if !ok {
			return nil, api.Invalid("label", "%.64q is not KEY=VALUE", label)
		}
		if earlier, repeated := filter.Labels[key]; repeated && earlier != value {
			return nil, api.Invalid("label", "%.64q is given two values, and a sandbox has only one", key)
		}
		filter.Labels[key] = value
	}
	return answerPage(s.controller.List(ctx, filter))
}
