package rest

import (
	"context"
	"net/http"

	"github.com/danielgtaylor/huma/v2"

	"github.com/rouse-vm/rouse/api"
)

type setNetworkInput struct {
	SandboxPath
	Body api.Network
}

type checkNetworkInput struct {
	SandboxPath
	Target string `query:"target" required:"true" doc:"HOST:PORT, HOST:PORT/udp, a URL, or a name alone for its lookup."`
}

// registerNetwork leaves writing to the admin: a sandbox that holds a token must not be able to let itself out.
func (s *server) registerNetwork() {
	const tag, path = "Network", "/v1/sandboxes/{sb}/network"
	huma.Register(s.api, needs(route(http.MethodGet, path, tag, "getNetwork", "Read a sandbox's network policy"), api.CapabilityRead),
		func(ctx context.Context, in *SandboxPath) (*reply[api.Network], error) {
			return answer(s.controller.Network(ctx, in.Sandbox))
		})
	huma.Register(s.api, route(http.MethodPut, path, tag, "setNetwork", "Replace a sandbox's network policy, and close the connections that it forbids"),
		func(ctx context.Context, in *setNetworkInput) (*reply[api.Network], error) {
			return answer(s.controller.SetNetwork(ctx, in.Sandbox, in.Body.NetworkPolicy))
		})
	huma.Register(s.api, needs(route(http.MethodGet, path+"/log", tag, "getNetworkLog", "List the recent verdicts on a sandbox's traffic"), api.CapabilityRead),
		func(ctx context.Context, in *SandboxPath) (*reply[api.Page[api.NetworkLogEntry]], error) {
			return answerList(s.controller.NetworkLog(ctx, in.Sandbox))
		})
	huma.Register(s.api, needs(route(http.MethodGet, path+"/check", tag, "checkNetwork", "Explain the verdict that traffic would get, and send none"), api.CapabilityRead),
		func(ctx context.Context, in *checkNetworkInput) (*reply[api.NetworkVerdict], error) {
			return answer(s.controller.CheckNetwork(ctx, in.Sandbox, in.Target))
		})
}
