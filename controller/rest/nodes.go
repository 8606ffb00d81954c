package rest

import (
	"cmp"
	"context"
	"net/http"

	"github.com/danielgtaylor/huma/v2"

	"github.com/rouse-vm/rouse/api"
)

// registerNodes serves a cluster of one. In a larger one, the front gathers the answers.
func (s *server) registerNodes() {
	const tag, one = "Nodes", "/v1/nodes/{name}"
	huma.Register(s.api, needs(route(http.MethodGet, "/v1/nodes", tag, "listNodes", "List nodes"), api.CapabilityRead, api.CapabilityMetrics),
		func(ctx context.Context, _ *struct{}) (*reply[api.Page[api.Node]], error) {
			node, err := s.controller.Node(ctx)
			return answerList([]api.Node{node}, err)
		})
	huma.Register(s.api, route(http.MethodPatch, one, tag, "updateNode", "Cordon a node, or uncordon it"),
		func(ctx context.Context, in *namedBody[api.NodeRequest]) (*reply[api.Node], error) {
			return answer(s.controller.Cordon(ctx, in.Name, in.Body.Cordoned))
		})
	huma.Register(s.api, route(http.MethodDelete, one, tag, "forgetNode", "Take a node that is down out of the cluster"),
		func(_ context.Context, in *NamePath) (*struct{}, error) {
			return nil, cmp.Or(s.controller.CheckNode(in.Name), error(api.Errorf(api.CodeWrongStatus, "node %s is up: only one that is down can be forgotten", in.Name)))
		})
}
