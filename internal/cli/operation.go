package cli

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/rouse-vm/rouse/api"
)

// lifecycle is a verb that starts an operation.
type lifecycle struct {
	start func(ctx context.Context, client *api.Client, args []string) (api.Operation, error)
	// started, if set, adds notes under --no-wait. The work has begun, so it cannot fail the verb.
	started func(ctx context.Context, client *api.Client, op api.Operation) error
	// done prints the result of an operation that succeeded.
	done func(ctx context.Context, client *api.Client, op api.Operation) error
}

// withLifecycle makes cmd start an operation and, without --no-wait, see it through.
func (a *app) withLifecycle(cmd *cobra.Command, verb lifecycle) *cobra.Command {
	noWait := noWaitFlag(cmd)
	cmd.RunE = a.withClient(func(ctx context.Context, client *api.Client, args []string) error {
		op, err := verb.start(ctx, client, args)
		if err != nil {
			return err
		}
		if *noWait {
			if verb.started != nil {
				_ = verb.started(ctx, client, op)
			}
			return a.printStarted(op)
		}
		if op, err = a.await(ctx, client, op); err != nil {
			return err
		}
		return verb.done(ctx, client, op)
	})
	return cmd
}

func noWaitFlag(cmd *cobra.Command) *bool {
	return cmd.Flags().Bool("no-wait", false, "print the operation and return at once; see rouse op wait")
}

// printStarted prints only the ID, so that a script can pass it to op wait.
func (a *app) printStarted(op api.Operation) error { return printResult(a, op, "%s", op.ID) }

// await waits for op, and says how to find it again if the waiting ends first.
func (a *app) await(ctx context.Context, client *api.Client, op api.Operation) (api.Operation, error) {
	op, err := client.Wait(ctx, op)
	if op.Status == api.OperationRunning {
		a.notef("The %s may still be going on: rouse op wait %s", op.Kind, op.ID)
	}
	return op, err
}

// showSandbox returns a lifecycle.done that prints the operation's sandbox.
func (a *app) showSandbox(show func(api.Sandbox, api.Operation) error) func(context.Context, *api.Client, api.Operation) error {
	return func(ctx context.Context, client *api.Client, op api.Operation) error {
		sandbox, err := client.Get(ctx, op.SandboxID)
		if err != nil {
			return err
		}
		return show(sandbox, op)
	}
}

func (a *app) opCommand() *cobra.Command {
	return group("op", "Read or wait for an operation", a.opGetCommand(), a.opWaitCommand())
}

func (a *app) opGetCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "get ID",
		Short: "Show an operation",
		Args:  cobra.ExactArgs(1),
		RunE: a.withClient(func(ctx context.Context, client *api.Client, args []string) error {
			op, err := client.Operation(ctx, args[0], 0)
			if err != nil {
				return err
			}
			return printDetails(a, op, operationRows(op))
		}),
	}
}

func (a *app) opWaitCommand() *cobra.Command {
	var timeout api.Duration
	cmd := &cobra.Command{
		Use:     "wait ID",
		Short:   "Wait for an operation to end, and fail if it failed",
		Example: `  rouse op wait "$(rouse park web --no-wait)"`,
		Args:    cobra.ExactArgs(1),
		RunE: a.withClient(func(ctx context.Context, client *api.Client, args []string) error {
			op, err := client.Operation(ctx, args[0], 0)
			if err != nil {
				return err
			}
			if timeout != 0 {
				var cancel context.CancelFunc
				ctx, cancel = context.WithTimeoutCause(ctx, time.Duration(timeout),
					api.Errorf(api.CodeTimeout, "operation %s has not ended after %s", op.ID, timeout))
				defer cancel()
			}
			op, failure := client.Wait(ctx, op)
			if err := printDetails(a, op, operationRows(op)); err != nil {
				return err
			}
			return failure
		}),
	}
	valueFlag(cmd.Flags(), &timeout, "timeout", "give up after `DURATION`; the operation goes on", api.ParseDuration)
	return cmd
}

func operationRows(op api.Operation) details {
	var rows details
	rows.add("ID", op.ID)
	rows.add("Kind", string(op.Kind))
	rows.add("Status", string(op.Status))
	rows.add("Sandbox", op.SandboxID)
	if op.Error != nil {
		rows.add("Error", op.Error.Error())
	}
	rows.add("Wake", string(op.Wake))
	rows.add("Snapshot", op.SnapshotID)
	rows.add("Kept", op.Kept...)
	rows.add("Snapshots removed", unlessZero(op.SnapshotsRemoved))
	for i, child := range op.Children {
		outcome := string(child.Status)
		if child.Error != nil {
			outcome += ": " + child.Error.Error()
		}
		rows.add("Child", childName(i, child)+" "+outcome)
	}
	rows.add("Started", moment(op.StartedAt))
	if !op.EndedAt.IsZero() {
		rows.add("Took", took(op))
	}
	return rows
}

func took(op api.Operation) string {
	return fmt.Sprint(op.EndedAt.Sub(op.StartedAt).Round(time.Millisecond))
}
