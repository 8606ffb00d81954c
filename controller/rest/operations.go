package rest

import (
	"context"
	"net/http"

	"github.com/danielgtaylor/huma/v2"

	"github.com/rouse-vm/rouse/api"
)

func (s *server) registerOperations() {
	const tag = "Operations and events"
	huma.Register(s.api, route(http.MethodGet, "/v1/operations/{id}", tag, "getOperation", "Read an operation, or wait for it to end"),
		func(ctx context.Context, in *struct {
			ID string `path:"id"`
			Waiting
		}) (*reply[api.Operation], error) {
			return answer(s.controller.Operation(ctx, in.ID, in.duration()))
		})

	events := route(http.MethodGet, "/v1/events", tag, "listEvents", "List events, oldest first")
	events.Description = "The page always has a next. To follow the log, ask again with that cursor and a wait."
	huma.Register(s.api, events, func(ctx context.Context, in *struct {
		Sandbox string `query:"sandbox" doc:"Only the events of the sandbox with this ID or name."`
		Paged
		Waiting
	}) (*reply[api.Page[api.Event]], error) {
		return answerPage(s.controller.Events(ctx, api.EventFilter{Sandbox: in.Sandbox, Paging: in.paging()}, in.duration()))
	})
}
