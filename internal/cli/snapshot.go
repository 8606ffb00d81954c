package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/rouse-vm/rouse/api"
)

func (a *app) snapshotCommand() *cobra.Command {
	cmd := group("snapshot", "Take, restore, export and import snapshots",
		a.snapshotCreateCommand(), a.snapshotListCommand(), a.snapshotRestoreCommand(),
		a.snapshotExportCommand(), a.snapshotImportCommand(), a.snapshotInspectCommand(),
		a.removeCommand("ID", "Remove snapshots", (*api.Client).RemoveSnapshot))
	cmd.Example = `  rouse snapshot create db before-migration --with-memory
  rouse snapshot list db
  rouse snapshot restore sn5d1c0e6f2a9b7c34 --name db-2 --with-memory`
	return cmd
}

func (a *app) snapshotCreateCommand() *cobra.Command {
	var request api.SnapshotRequest
	cmd := &cobra.Command{
		Use:               "create SB NAME",
		Short:             "Take a snapshot of a running or parked sandbox",
		Args:              cobra.ExactArgs(2),
		ValidArgsFunction: a.completeFirst(sandboxNames),
	}
	cmd.Flags().BoolVar(&request.WithMemory, "with-memory", false, "keep its memory too, so that a restore can resume its processes")
	return a.withLifecycle(cmd, lifecycle{
		start: func(ctx context.Context, client *api.Client, args []string) (api.Operation, error) {
			request.Name = args[1]
			return client.Snapshot(ctx, args[0], request, "")
		},
		done: func(ctx context.Context, client *api.Client, op api.Operation) error {
			snapshot, err := client.GetSnapshot(ctx, op.SnapshotID)
			if err != nil {
				return err
			}
			if request.WithMemory && !snapshot.HasMemory {
				a.notef("The sandbox has no memory image, so the snapshot holds only its disk.")
			}
			return printResult(a, snapshot, "Created snapshot %s (%s): %s, %s", snapshot.Name, snapshot.ID, snapshotContents(snapshot), snapshot.Size)
		},
	})
}

func snapshotContents(snapshot api.Snapshot) string {
	if snapshot.HasMemory {
		return "disk+memory"
	}
	return "disk"
}

func (a *app) snapshotListCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "list SB",
		Aliases:           []string{"ls"},
		Short:             "List a sandbox's snapshots",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: a.completeFirst(sandboxNames),
		RunE: a.withClient(func(ctx context.Context, client *api.Client, args []string) error {
			snapshots, err := client.Snapshots(ctx, args[0])
			if err != nil {
				return err
			}
			header := []string{"ID", "NAME", "HOLDS", "SIZE", "IMAGE", "SCHEDULED", "CREATED"}
			return printList(a, snapshots, header, func(s api.Snapshot) []string {
				return []string{s.ID, s.Name, snapshotContents(s), s.Size.String(), s.Image, yesNo(s.Scheduled), ago(s.CreatedAt)}
			})
		}),
	}
}

func (a *app) snapshotRestoreCommand() *cobra.Command {
	var request api.RestoreRequest
	cmd := &cobra.Command{
		Use:   "restore ID",
		Short: "Create a new sandbox from a snapshot",
		Long:  "Create a new sandbox from a snapshot. The sandbox that it was taken of does not change.",
		Args:  cobra.ExactArgs(1),
	}
	flags := cmd.Flags()
	valueFlag(flags, &request.Name, "name", "a `NAME` for the new sandbox", parseName)
	flags.BoolVar(&request.WithMemory, "with-memory", false, "resume the snapshot's processes, if it holds memory")
	valueFlag(flags, &request.CPUs, "cpus", "`N` vCPUs, for a cold restore", parseCount)
	valueFlag(flags, &request.Memory, "memory", "`SIZE` of memory, for a cold restore", parseMemory)
	flags.StringVar(&request.Runtime, "runtime", "", "run it on `microvm|gvisor`, for a cold restore")
	return a.withLifecycle(cmd, lifecycle{
		start: func(ctx context.Context, client *api.Client, args []string) (api.Operation, error) {
			return client.Restore(ctx, args[0], request, "")
		},
		done: a.showSandbox(func(sandbox api.Sandbox, _ api.Operation) error { return a.printCreated("Restored as", sandbox) }),
	})
}
