package cli

import (
	"context"
	"path"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/rouse-vm/rouse/api"
)

func (a *app) upgradeCommand() *cobra.Command {
	var request api.UpgradeRequest
	cmd := &cobra.Command{
		Use:   "upgrade SB --image IMAGE | --rollback",
		Short: "Move a sandbox to another image, keeping its name, URLs and data",
		Long: `Move a sandbox to another image. Rouse takes a snapshot, carries the kept paths
over to a fresh disk, and boots cold. Every other file that it wrote stays behind
in the snapshot. --rollback returns to that snapshot, and sets later writes aside
in another.`,
		Example: `  rouse upgrade wiki --image wiki-2 --keep /var/lib/wiki
  rouse upgrade wiki --rollback`,
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: a.completeFirst(sandboxNames),
	}
	valueFlag(cmd.Flags(), &request.Image, "image", "the new `IMAGE`", parseName)
	repeatedFlag(cmd.Flags(), &request.Keep, "keep", "carry `PATH` over, in place of the images' volumes", asWritten)
	cmd.Flags().BoolVar(&request.Rollback, "rollback", false, "return to the image and disk from before the last upgrade")
	cmd.MarkFlagsOneRequired("image", "rollback")
	cmd.MarkFlagsMutuallyExclusive("image", "rollback")
	cmd.MarkFlagsMutuallyExclusive("keep", "rollback")
	completeFlag(cmd, "image", a.complete(imageNames))
	return a.withLifecycle(cmd, lifecycle{
		start: func(ctx context.Context, client *api.Client, args []string) (api.Operation, error) {
			return client.Upgrade(ctx, args[0], request, "")
		},
		done: a.showSandbox(func(sandbox api.Sandbox, op api.Operation) error {
			if request.Rollback {
				return printResult(a, sandbox, "Rolled %s back to %s", displayName(sandbox), sandbox.Image)
			}
			defer a.noteKept(request.Keep, op.Kept)
			return printResult(a, sandbox, "Upgraded %s to %s; snapshot %s holds its earlier disk, and --rollback returns to it",
				displayName(sandbox), sandbox.Image, op.SnapshotID)
		}),
	})
}

// noteKept says what the sandbox still has, since it now serves without all else.
func (a *app) noteKept(named, kept []string) {
	for _, name := range named {
		if !slices.Contains(kept, path.Clean(name)) {
			a.notef("It had no %s to keep.", name)
		}
	}
	if len(kept) == 0 {
		a.notef("None of its files were carried over. To keep some, roll back and upgrade with --keep PATH.")
	} else {
		a.notef("Carried over %s.", strings.Join(kept, ", "))
	}
}
