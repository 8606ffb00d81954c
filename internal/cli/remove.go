package cli

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/rouse-vm/rouse/api"
)

func (a *app) rmCommand() *cobra.Command {
	var failed bool
	cmd := &cobra.Command{
		Use:     "rm SB... | --failed",
		Aliases: []string{"remove"},
		Short:   "Remove sandboxes, with their disks and snapshots",
		Long: `Remove sandboxes, with their disks, memory images and snapshots. This cannot be
undone. Forks and restored sandboxes are not affected.`,
		Args: func(_ *cobra.Command, args []string) error {
			if failed == (len(args) > 0) {
				return errors.New("name the sandboxes to remove, or give --failed, but not both")
			}
			return nil
		},
		ValidArgsFunction: a.complete(sandboxNames),
	}
	cmd.Flags().BoolVar(&failed, "failed", false, "remove every FAILED sandbox")
	noWait := noWaitFlag(cmd)
	cmd.RunE = a.withClient(func(ctx context.Context, client *api.Client, args []string) error {
		targets := each(args, func(ref string) removal { return removal{ref: ref, name: ref} })
		if failed {
			sandboxes, err := listSandboxes(ctx, client, api.SandboxFilter{Status: api.StatusFailed})
			if err != nil {
				return err
			}
			if len(sandboxes) == 0 && !a.json {
				a.notef("No sandbox has failed.")
			}
			targets = each(sandboxes, func(s api.Sandbox) removal { return removal{ref: s.ID, name: displayName(s)} })
		}
		operations, failure := a.removeAll(ctx, client, targets, *noWait)
		switch {
		case !a.json:
			return failure
		case len(args) != 1:
			return errors.Join(printJSON(a, operations), failure)
		case failure == nil:
			return printJSON(a, operations[0])
		default:
			return failure
		}
	})
	return cmd
}

type removal struct{ ref, name string }

// removeAll goes on past a failure, and returns the operations that had none.
func (a *app) removeAll(ctx context.Context, client *api.Client, targets []removal, noWait bool) ([]api.Operation, error) {
	operations := []api.Operation{}
	err := forAll(ctx, a, targets, func(target removal) error {
		op, err := client.Remove(ctx, target.ref, "")
		if err == nil && !noWait {
			op, err = a.await(ctx, client, op)
		}
		if err != nil {
			return err
		}
		operations = append(operations, op)
		switch {
		case a.json:
			return nil
		case noWait:
			return a.printStarted(op)
		default:
			return a.printf("Removed %s and %s", target.name, counted(op.SnapshotsRemoved, "snapshot"))
		}
	})
	return operations, err
}

// forAll reports each error as it comes, and fails at the end if there was one.
func forAll[T any](ctx context.Context, a *app, items []T, do func(T) error) error {
	var failure error
	for _, item := range items {
		if err := do(item); ctx.Err() != nil {
			return ctx.Err()
		} else if err != nil {
			a.printError(err)
			failure = exitStatus(exitFailure)
		}
	}
	return failure
}

// removeCommand is the remove verb of things that go at once.
func (a *app) removeCommand(argument, short string, remove func(*api.Client, context.Context, string) error) *cobra.Command {
	return &cobra.Command{
		Use:     "remove " + argument + "...",
		Aliases: []string{"rm"},
		Short:   short,
		Args:    cobra.MinimumNArgs(1),
		RunE: a.withClient(func(ctx context.Context, client *api.Client, args []string) error {
			return forAll(ctx, a, args, func(name string) error {
				if err := remove(client, ctx, name); err != nil || a.json {
					return err
				}
				return a.printf("Removed %s", name)
			})
		}),
	}
}
