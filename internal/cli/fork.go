package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/rouse-vm/rouse/api"
)

func (a *app) forkCommand() *cobra.Command {
	var request api.ForkRequest
	cmd := &cobra.Command{
		Use:   "fork SB",
		Short: "Copy a sandbox, with its memory and running processes",
		Long: `Copy a running or parked sandbox into new ones that continue from its state. If
some children fail, the others are listed and rouse exits with 1.`,
		Example: `  rouse fork db --name db-test
  rouse fork agent --count 8 --json | jq -r '.[].id'`,
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: a.completeFirst(sandboxNames),
	}
	valueFlag(cmd.Flags(), &request.Count, "count", "make `N` children (default one per name, or one)", parseCount)
	repeatedFlag(cmd.Flags(), &request.Names, "name", "a `NAME` for the next child", parseName)
	noWait := noWaitFlag(cmd)
	cmd.RunE = a.withClient(func(ctx context.Context, client *api.Client, args []string) error {
		op, err := client.Fork(ctx, args[0], request, "")
		if err != nil {
			return err
		}
		if *noWait {
			return a.printStarted(op)
		}
		op, err = a.await(ctx, client, op)
		if op.Status == api.OperationRunning {
			return err
		}
		return a.printChildren(ctx, client, op, err)
	})
	return cmd
}

// printChildren lists the children that came up, and reports each of the others.
// failure is the fork's own error, which a child's may only repeat.
func (a *app) printChildren(ctx context.Context, client *api.Client, op api.Operation, failure error) error {
	var children []api.Sandbox
	for i, child := range op.Children {
		if child.Error != nil {
			a.printError(fmt.Errorf("%s: %w", childName(i, child), child.Error))
			failure = exitStatus(exitFailure)
		}
		if child.Status != api.OperationSucceeded {
			continue
		}
		sandbox, err := client.Get(ctx, child.SandboxID)
		if err != nil {
			return err
		}
		children = append(children, sandbox)
	}
	if len(children) == 0 {
		return failure
	}
	return errors.Join(a.printSandboxes(children), failure)
}

func childName(index int, child api.Child) string {
	return cmp.Or(child.Name, child.SandboxID, fmt.Sprintf("child %d", index+1))
}
