package e2e

import (
	"context"
	"os"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/internal/testbed"
)

// everyWork is each operation, in each of the ways that it can go.
var everyWork = []work{
	{name: "create", cached: true, prepare: func(s stage) call {
		return func(ctx context.Context, key string) (api.Operation, error) {
			return s.Client.Create(ctx, testbed.App(), key)
		}
	}},
	{name: "park", prepare: func(s stage) call { return s.parkCall(false) }},
	{name: "park into the cache", cached: true, prepare: func(s stage) call { return s.parkCall(false) }},
	{name: "park without memory", reboots: true, prepare: func(s stage) call { return s.parkCall(true) }},
	{name: "wake warm", cached: true, prepare: func(s stage) call { s.Park(s.subject); return s.wakeCall }},
	{name: "wake from memory", prepare: func(s stage) call { s.Park(s.subject); return s.wakeCall }},
	{name: "wake cold", reboots: true, prepare: func(s stage) call { s.ParkCold(s.subject); return s.wakeCall }},
	{name: "fork", cached: true, prepare: func(s stage) call {
		return func(ctx context.Context, key string) (api.Operation, error) {
			return s.Client.Fork(ctx, s.subject, api.ForkRequest{}, key)
		}
	}},
	{name: "snapshot", cached: true, prepare: func(s stage) call { return s.snapshotCall(false) }},
	{name: "snapshot with memory", cached: true, prepare: func(s stage) call { return s.snapshotCall(true) }},
	{name: "restore", cached: true, prepare: func(s stage) call {
		source := s.snapshot(s.subject, "source", true)
		return func(ctx context.Context, key string) (api.Operation, error) {
			return s.Client.Restore(ctx, source.ID, api.RestoreRequest{WithMemory: true}, key)
		}
	}},
	{name: "upgrade", reboots: true, prepare: func(s stage) call {
		return func(ctx context.Context, key string) (api.Operation, error) {
			return s.Client.Upgrade(ctx, s.subject, api.UpgradeRequest{Image: testbed.AppImage, Keep: []string{"/root"}}, key)
		}
	}},
	{name: "remove", cached: true, prepare: func(s stage) call {
		child := s.fork(s.subject, 1)[0].ID
		s.snapshot(child, "its", false)
		return func(ctx context.Context, key string) (api.Operation, error) { return s.Client.Remove(ctx, child, key) }
	}},
	{name: "import", cached: true, prepare: func(s stage) call { return s.importCall }},
	{name: "set a policy", cached: true, prepare: func(s stage) call {
		return func(ctx context.Context, _ string) (api.Operation, error) {
			_, err := s.Client.SetNetwork(ctx, s.subject, api.NetworkPolicy{})
			return api.Operation{Status: api.OperationSucceeded}, err
		}
	}},
}

func (s stage) parkCall(noMemory bool) call {
	return func(ctx context.Context, key string) (api.Operation, error) {
		return s.Client.Park(ctx, s.subject, api.ParkRequest{NoMemory: noMemory}, key)
	}
}

func (s stage) wakeCall(ctx context.Context, key string) (api.Operation, error) {
	return s.Client.Wake(ctx, s.subject, api.WakeRequest{}, key)
}

func (s stage) snapshotCall(withMemory bool) call {
	return func(ctx context.Context, key string) (api.Operation, error) {
		return s.Client.Snapshot(ctx, s.subject, api.SnapshotRequest{Name: "taken", WithMemory: withMemory}, key)
	}
}

func (s stage) importCall(ctx context.Context, _ string) (api.Operation, error) {
	path, err := testbed.AppArchive()
	s.Check(err)
	archive, err := os.Open(path)
	s.Check(err)
	defer archive.Close()
	_, err = s.Client.ImportImage(ctx, "again", archive)
	return api.Operation{Status: api.OperationSucceeded}, err
}
