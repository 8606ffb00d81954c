package rest

import (
	"cmp"
	"context"
	"net/http"

	"github.com/danielgtaylor/huma/v2"

	"github.com/rouse-vm/rouse/api"
)

func (s *server) registerOperations() {
	const tag = "Operations and events"
	huma.Register(s.api, filtered(route(http.MethodGet, "/v1/operations/{id}", tag, "getOperation", "Read an operation, or wait for it to end"), api.CapabilityRead, api.CapabilityLifecycle),
		func(ctx context.Context, in *struct {
			ID string `path:"id"`
			Waiting
		}) (*reply[api.Operation], error) {
			op, err := s.controller.Operation(ctx, in.ID, in.duration())
			return answer(op, cmp.Or(err, checkSees(ctx, op.SandboxID)))
		})

	events := filtered(route(http.MethodGet, "/v1/events", tag, "listEvents", "List events, oldest first"), api.CapabilityRead)
	events.Description = "The page always has a next. To follow the log, ask again with that cursor and a wait."
	huma.Register(s.api, events, func(ctx context.Context, in *struct {
		Sandbox string `query:"sandbox" doc:"Only the events of the sandbox with this ID or name."`
		Paged
		Waiting
	}) (*reply[api.Page[api.Event]], error) {
		sandbox, err := s.narrow(ctx, in.Sandbox)
		if err != nil {
			return nil, err
		}
		return answerPage(s.controller.Events(ctx, api.EventFilter{Sandbox: sandbox, Paging: in.paging()}, in.duration()))
	})
}
