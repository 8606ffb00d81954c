package api

import (
	"context"
	"net/http"
	"time"
)

// NodeStatus says whether a node can be reached.
type NodeStatus string

// The statuses of a node.
const (
	NodeUp   NodeStatus = "UP"
	NodeDown NodeStatus = "DOWN"
)

// Node is a machine that runs sandboxes. One that is down is shown as it was last heard of.
type Node struct {
	Name           string     `json:"name"`
	Status         NodeStatus `json:"status" enum:"UP,DOWN" doc:"As seen from the server that answers."`
	Cordoned       bool       `json:"cordoned" doc:"It takes no new sandboxes, other than forks and restores of its own."`
	WorkspaceOwner bool       `json:"workspace_owner" doc:"Its database owns the images, templates, secrets, tokens and policy."`
	Address        string     `json:"address,omitempty" doc:"Where the cluster's other members reach it."`
	Version        string     `json:"version"`
	Runtime        string     `json:"runtime"`
	Cores          int        `json:"cores"`
	Capacity       Resources  `json:"capacity"`
	Reserved       Resources  `json:"reserved"`
	Sandboxes      int        `json:"sandboxes" doc:"All but the removed ones."`
	HeartbeatAt    time.Time  `json:"heartbeat_at,omitzero" doc:"Its last heartbeat in Redis, by its own clock."`
}

// NodeRequest changes a node.
type NodeRequest struct {
	Cordoned bool `json:"cordoned" required:"true"`
}

// Nodes lists the nodes by name.
func (c *Client) Nodes(ctx context.Context) ([]Node, error) { return items[Node](ctx, c, "/v1/nodes") }

// Cordon keeps new sandboxes off a node, or lets them on again.
func (c *Client) Cordon(ctx context.Context, name string, cordoned bool) (Node, error) {
	return callWith[Node](ctx, c, request{method: http.MethodPatch, path: route("/v1/nodes/%s", name)}, NodeRequest{Cordoned: cordoned})
}

// ForgetNode takes a node that is down out of its cluster, and frees its sandboxes' names.
func (c *Client) ForgetNode(ctx context.Context, name string) error {
	return c.do(ctx, remove(route("/v1/nodes/%s", name)))
}
