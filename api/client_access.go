package api

import (
	"context"
	"net/http"
	"net/url"
	"strconv"
)

// CreateToken makes a session token.
func (c *Client) CreateToken(ctx context.Context, req TokenRequest) (NewToken, error) {
	return callWith[NewToken](ctx, c, post("/v1/tokens", ""), req)
}

// Tokens lists the live tokens, links and cookies that the caller may revoke. With
// the ID or name of a sandbox, it lists only those that are limited to it.
func (c *Client) Tokens(ctx context.Context, sandbox string) ([]Token, error) {
	query := url.Values{}
	setIfGiven(query, "sandbox", sandbox)
	page, err := call[Page[Token]](ctx, c, get("/v1/tokens", query))
	return page.Items, err
}

// RevokeToken ends a token, a link or a cookie, with its streams and all that it issued.
func (c *Client) RevokeToken(ctx context.Context, id string) error {
	return c.do(ctx, remove(route("/v1/tokens/%s", id)))
}

// Link returns a URL that opens a port in a browser. It does not wake the sandbox.
func (c *Client) Link(ctx context.Context, ref string, port uint16, req LinkRequest) (Link, error) {
	return callWith[Link](ctx, c, post(route("/v1/sandboxes/%s/ports/%s/links", ref, strconv.Itoa(int(port))), ""), req)
}

// Permissions reads the caller's own token and the workspace's gates.
func (c *Client) Permissions(ctx context.Context) (Permissions, error) {
	return call[Permissions](ctx, c, get("/v1/capabilities", nil))
}

// SetGates turns on or off the gates that are named, and leaves the rest of the policy.
func (c *Client) SetGates(ctx context.Context, gates Gates) (Gates, error) {
	return callWith[Gates](ctx, c, request{method: http.MethodPatch, path: "/v1/policy/gates"}, gates)
}
