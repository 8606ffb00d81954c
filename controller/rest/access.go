package rest

import (
	"context"
	"net/http"
	"slices"

	"github.com/danielgtaylor/huma/v2"

	"github.com/rouse-vm/rouse/api"
)

type linkInput struct {
	SandboxPath
	Port uint16 `path:"port" minimum:"1" maximum:"65535"`
	Body *api.LinkRequest
}

func (s *server) registerAccess() {
	const tag = "Access"
	create := route(http.MethodPost, "/v1/tokens", tag, "createToken", "Make a session token")
	create.DefaultStatus = http.StatusCreated
	huma.Register(s.api, create, func(ctx context.Context, in *struct{ Body api.TokenRequest }) (*reply[api.NewToken], error) {
		made, err := s.controller.CreateToken(ctx, callerOf(ctx), in.Body)
		exchangeOf(ctx).entry.Object = made.ID
		return answer(made, err)
	})
	huma.Register(s.api, filtered(route(http.MethodGet, "/v1/tokens", tag, "listTokens", "List the tokens, links and cookies that the caller may revoke")),
		func(ctx context.Context, in *struct {
			Sandbox string `query:"sandbox" doc:"Only those that are limited to the sandbox with this ID or name."`
		}) (*reply[api.Page[api.Token]], error) {
			sandbox, err := s.narrow(ctx, in.Sandbox)
			if err != nil {
				return nil, err
			}
			return answerList(s.controller.Tokens(ctx, callerOf(ctx), sandbox))
		})
	huma.Register(s.api, filtered(route(http.MethodDelete, "/v1/tokens/{id}", tag, "revokeToken", "Revoke a token, a link or a cookie, and close its streams")),
		func(ctx context.Context, in *struct {
			ID string `path:"id"`
		}) (*struct{}, error) {
			return nil, s.controller.RevokeToken(ctx, callerOf(ctx), in.ID)
		})
	huma.Register(s.api, needs(route(http.MethodPost, "/v1/sandboxes/{sb}/ports/{port}/links", tag, "createLink", "Make a URL that opens a port in a browser"), api.CapabilityPorts),
		func(ctx context.Context, in *linkInput) (*reply[api.Link], error) {
			return answer(s.controller.Link(ctx, callerOf(ctx), in.Sandbox, in.Port, orZero(in.Body)))
		})
	huma.Register(s.api, filtered(route(http.MethodGet, "/v1/capabilities", tag, "getCapabilities", "Read the caller's own token and the workspace's gates")),
		func(ctx context.Context, _ *struct{}) (*reply[api.Permissions], error) {
			return answer(api.Permissions{Token: callerOf(ctx).Token, Gates: s.controller.Gates().Overlay(api.Gates{})}, nil)
		})
	huma.Register(s.api, route(http.MethodPatch, "/v1/policy/gates", tag, "setGates", "Turn the named gates on or off"),
		func(ctx context.Context, in *struct{ Body api.Gates }) (*reply[api.Gates], error) {
			return answer(s.controller.SetGates(ctx, in.Body))
		})
}

// narrow returns the sandbox that a list is of: the one asked for, which may be none,
// or the one that the caller is limited to.
func (s *server) narrow(ctx context.Context, ref string) (string, error) {
	caller := callerOf(ctx)
	switch {
	case caller.SandboxID == "":
		return ref, nil
	case ref == "":
		return caller.SandboxID, nil
	default:
		return caller.SandboxID, s.checkWithin(caller, ref)
	}
}

// checkSees checks the sandbox of something that was found by its own ID.
func checkSees(ctx context.Context, sandboxID string) error {
	if caller := callerOf(ctx); !caller.Sees(sandboxID) {
		return caller.ErrLimited()
	}
	return nil
}

// visible leaves a token that cannot read only what it needs to reach a sandbox.
// Commands, variables and hooks often hold passwords.
func visible(ctx context.Context, whole api.Sandbox) api.Sandbox {
	caller := callerOf(ctx)
	if caller.Has(api.CapabilityRead) {
		return whole
	}
	return api.Sandbox{
		ID: whole.ID, Name: whole.Name, Status: whole.Status, Runtime: whole.Runtime, SSHHostKey: whole.SSHHostKey,
		Network: whole.Network, HasMemory: whole.HasMemory, LastWake: whole.LastWake, OperationID: whole.OperationID,
		CreatedAt: whole.CreatedAt, UpdatedAt: whole.UpdatedAt, Command: []string{},
		Ports: slices.DeleteFunc(whole.Ports, func(port api.Port) bool { return caller.Check(api.CapabilityPorts, whole.ID, port.Port) != nil }),
	}
}

// ownKey keeps one token's idempotency keys apart from all others'.
func ownKey(ctx context.Context, key string) string { return KeyOf(callerOf(ctx).Token, key) }

// KeyOf is a caller's idempotency key as the controller knows it.
func KeyOf(caller api.Token, key string) string {
	if key != "" && caller.Kind != api.TokenAdmin {
		return caller.ID + "/" + key
	}
	return key
}
