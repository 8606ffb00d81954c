package api

import (
	"context"
	"iter"
	"maps"
	"net/http"
	"net/url"
	"slices"
)

// Create starts a new sandbox. Like every call that takes an idempotency key, it
// returns at once: pass the operation to Wait. A call that repeats a key gets
// the first call's operation. The key may be empty.
func (c *Client) Create(ctx context.Context, req CreateRequest, idempotencyKey string) (Operation, error) {
	return callWith[Operation](ctx, c, post("/v1/sandboxes", idempotencyKey), req)
}

// Park starts to park a sandbox. Here and elsewhere, ref is an ID or a name.
func (c *Client) Park(ctx context.Context, ref string, req ParkRequest, idempotencyKey string) (Operation, error) {
	return callWith[Operation](ctx, c, post(route("/v1/sandboxes/%s/park", ref), idempotencyKey), req)
}

// Wake starts to wake a parked or failed sandbox.
func (c *Client) Wake(ctx context.Context, ref string, req WakeRequest, idempotencyKey string) (Operation, error) {
	return callWith[Operation](ctx, c, post(route("/v1/sandboxes/%s/wake", ref), idempotencyKey), req)
}

// Fork starts to copy a sandbox. The operation lists the outcome per child.
func (c *Client) Fork(ctx context.Context, ref string, req ForkRequest, idempotencyKey string) (Operation, error) {
	return callWith[Operation](ctx, c, post(route("/v1/sandboxes/%s/fork", ref), idempotencyKey), req)
}

// Upgrade starts to move a sandbox to another image, or back.
func (c *Client) Upgrade(ctx context.Context, ref string, req UpgradeRequest, idempotencyKey string) (Operation, error) {
	return callWith[Operation](ctx, c, post(route("/v1/sandboxes/%s/upgrade", ref), idempotencyKey), req)
}

// Remove starts to delete a sandbox with its disk, memory image and snapshots.
func (c *Client) Remove(ctx context.Context, ref, idempotencyKey string) (Operation, error) {
	r := remove(route("/v1/sandboxes/%s", ref))
	r.idempotencyKey = idempotencyKey
	return call[Operation](ctx, c, r)
}

// Get reads a sandbox.
func (c *Client) Get(ctx context.Context, ref string) (Sandbox, error) {
	return call[Sandbox](ctx, c, get(route("/v1/sandboxes/%s", ref), nil))
}

// Update changes the fields that req names.
func (c *Client) Update(ctx context.Context, ref string, req UpdateRequest) (Sandbox, error) {
	return callWith[Sandbox](ctx, c, request{method: http.MethodPatch, path: route("/v1/sandboxes/%s", ref)}, req)
}

// Stats reads what a sandbox uses on the host.
func (c *Client) Stats(ctx context.Context, ref string) (Stats, error) {
	return call[Stats](ctx, c, get(route("/v1/sandboxes/%s/stats", ref), nil))
}

// List reads one page of sandboxes.
func (c *Client) List(ctx context.Context, filter SandboxFilter) (Page[Sandbox], error) {
	query := filter.query()
	setIfGiven(query, "sandbox", filter.Sandbox)
	setIfGiven(query, "status", string(filter.Status))
	setIfGiven(query, "parent", filter.Parent)
	setIfGiven(query, "lineage", filter.Lineage)
	for _, key := range slices.Sorted(maps.Keys(filter.Labels)) {
		query.Add("label", key+"="+filter.Labels[key])
	}
	return call[Page[Sandbox]](ctx, c, get("/v1/sandboxes", query))
}

// AllSandboxes goes through every page of List. It ends after an error.
func (c *Client) AllSandboxes(ctx context.Context, filter SandboxFilter) iter.Seq2[Sandbox, error] {
	return pages(filter.Cursor, func(cursor string) (Page[Sandbox], error) {
		from := filter
		from.Cursor = cursor
		return c.List(ctx, from)
	})
}

// Snapshot starts to take a snapshot. The operation names it.
func (c *Client) Snapshot(ctx context.Context, ref string, req SnapshotRequest, idempotencyKey string) (Operation, error) {
	return callWith[Operation](ctx, c, post(route("/v1/sandboxes/%s/snapshots", ref), idempotencyKey), req)
}

// Snapshots lists a sandbox's snapshots.
func (c *Client) Snapshots(ctx context.Context, ref string) ([]Snapshot, error) {
	return items[Snapshot](ctx, c, route("/v1/sandboxes/%s/snapshots", ref))
}

// GetSnapshot reads a snapshot.
func (c *Client) GetSnapshot(ctx context.Context, id string) (Snapshot, error) {
	return call[Snapshot](ctx, c, get(route("/v1/snapshots/%s", id), nil))
}

// Restore starts a new sandbox from a snapshot.
func (c *Client) Restore(ctx context.Context, snapshotID string, req RestoreRequest, idempotencyKey string) (Operation, error) {
	return callWith[Operation](ctx, c, post(route("/v1/snapshots/%s/restore", snapshotID), idempotencyKey), req)
}

// RemoveSnapshot deletes a snapshot.
func (c *Client) RemoveSnapshot(ctx context.Context, id string) error {
	return c.do(ctx, remove(route("/v1/snapshots/%s", id)))
}

func get(path string, query url.Values) request {
	return request{method: http.MethodGet, path: path, query: query}
}

func post(path, idempotencyKey string) request {
	return request{method: http.MethodPost, path: path, idempotencyKey: idempotencyKey}
}

func put(path string) request { return request{method: http.MethodPut, path: path} }

func remove(path string) request { return request{method: http.MethodDelete, path: path} }
