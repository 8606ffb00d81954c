package cli

import (
	"cmp"
	"context"

	"github.com/rouse-vm/rouse/api"
)

func listSandboxes(ctx context.Context, client *api.Client, filter api.SandboxFilter) ([]api.Sandbox, error) {
	var sandboxes []api.Sandbox
	for sandbox, err := range client.AllSandboxes(ctx, filter) {
		if err != nil {
			return nil, err
		}
		sandboxes = append(sandboxes, sandbox)
	}
	return sandboxes, nil
}

// displayName is how the user would refer to a sandbox.
func displayName(sandbox api.Sandbox) string { return cmp.Or(sandbox.Name, sandbox.ID) }
