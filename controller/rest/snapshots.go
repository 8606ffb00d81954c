package rest

import (
	"cmp"
	"context"
	"net/http"

	"github.com/danielgtaylor/huma/v2"

	"github.com/rouse-vm/rouse/api"
)

// SnapshotPath is the snapshot in a route's path.
type SnapshotPath struct {
	ID string `path:"id" doc:"The snapshot's ID."`
}

type snapshotInput struct {
	SandboxPath
	Starting
	Body api.SnapshotRequest
}

type restoreInput struct {
	SnapshotPath
	Starting
	Body *api.RestoreRequest
}

func (s *server) registerSnapshots() {
	const tag, all, one = "Snapshots", "/v1/sandboxes/{sb}/snapshots", "/v1/snapshots/{id}"
	startRoute(s, route(http.MethodPost, all, tag, "createSnapshot", "Take a snapshot"),
		func(ctx context.Context, in *snapshotInput) (api.Operation, error) {
			return s.controller.Snapshot(ctx, in.Sandbox, in.Body, in.IdempotencyKey)
		})
	huma.Register(s.api, needs(route(http.MethodGet, all, tag, "listSnapshots", "List a sandbox's snapshots"), api.CapabilityRead),
		func(ctx context.Context, in *SandboxPath) (*reply[api.Page[api.Snapshot]], error) {
			return answerList(s.controller.Snapshots(ctx, in.Sandbox))
		})
	huma.Register(s.api, filtered(route(http.MethodGet, one, tag, "getSnapshot", "Read a snapshot"), api.CapabilityRead),
		func(ctx context.Context, in *SnapshotPath) (*reply[api.Snapshot], error) {
			snapshot, err := s.controller.GetSnapshot(ctx, in.ID)
			return answer(snapshot, cmp.Or(err, checkSees(ctx, snapshot.SandboxID)))
		})
	huma.Register(s.api, route(http.MethodDelete, one, tag, "removeSnapshot", "Remove a snapshot"),
		func(ctx context.Context, in *SnapshotPath) (*struct{}, error) {
			return nil, s.controller.RemoveSnapshot(ctx, in.ID)
		})
	startRoute(s, route(http.MethodPost, one+"/restore", tag, "restoreSnapshot", "Create a sandbox from a snapshot"),
		func(ctx context.Context, in *restoreInput) (api.Operation, error) {
			return s.controller.Restore(ctx, in.ID, orZero(in.Body), in.IdempotencyKey)
		})
	s.registerSnapshotArchives()
}
