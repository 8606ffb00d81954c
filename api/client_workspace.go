package api

import (
	"context"
	"io"
)

// Info describes the server.
func (c *Client) Info(ctx context.Context) (Info, error) {
	return call[Info](ctx, c, get("/v1/info", nil))
}

// ImportImage streams a tar of an OCI layout, or one from docker save, and stores
// the image under name.
func (c *Client) ImportImage(ctx context.Context, name string, archive io.Reader) (Image, error) {
	return call[Image](ctx, c, put(route("/v1/images/%s", name)).withStream("application/x-tar", archive))
}

// Images lists the images.
func (c *Client) Images(ctx context.Context) ([]Image, error) {
	return items[Image](ctx, c, "/v1/images")
}

// RemoveImage removes a name. Sandboxes made from the image keep it.
func (c *Client) RemoveImage(ctx context.Context, name string) error {
	return c.do(ctx, remove(route("/v1/images/%s", name)))
}

// PutTemplate creates or replaces the template with that name.
func (c *Client) PutTemplate(ctx context.Context, template Template) (Template, error) {
	if template.Name == "" {
		return Template{}, Invalid("name", "a template needs one")
	}
	return callWith[Template](ctx, c, put(route("/v1/templates/%s", template.Name)), template)
}

// Template reads a template.
func (c *Client) Template(ctx context.Context, name string) (Template, error) {
	return call[Template](ctx, c, get(route("/v1/templates/%s", name), nil))
}

// Templates lists the templates.
func (c *Client) Templates(ctx context.Context) ([]Template, error) {
	return items[Template](ctx, c, "/v1/templates")
}

// RemoveTemplate deletes a template.
func (c *Client) RemoveTemplate(ctx context.Context, name string) error {
	return c.do(ctx, remove(route("/v1/templates/%s", name)))
}

// Policy reads the workspace policy.
func (c *Client) Policy(ctx context.Context) (Policy, error) {
	return call[Policy](ctx, c, get("/v1/policy", nil))
}

// SetPolicy replaces the workspace's ceilings, and changes the gates that are named.
func (c *Client) SetPolicy(ctx context.Context, policy Policy) (Policy, error) {
	return callWith[Policy](ctx, c, put("/v1/policy"), policy)
}

// PutSecret creates or changes a secret.
func (c *Client) PutSecret(ctx context.Context, name string, req SecretRequest) (SecretChange, error) {
	return callWith[SecretChange](ctx, c, put(route("/v1/secrets/%s", name)), req)
}

// Secrets lists the secrets, without their values.
func (c *Client) Secrets(ctx context.Context) ([]Secret, error) {
	return items[Secret](ctx, c, "/v1/secrets")
}

// RemoveSecret deletes a secret.
func (c *Client) RemoveSecret(ctx context.Context, name string) error {
	return c.do(ctx, remove(route("/v1/secrets/%s", name)))
}
