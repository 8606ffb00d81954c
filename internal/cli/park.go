package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/rouse-vm/rouse/api"
)

func (a *app) parkCommand() *cobra.Command {
	var request api.ParkRequest
	var before api.Sandbox
	cmd := &cobra.Command{
		Use:   "park SB",
		Short: "Stop a sandbox, so that it costs only disk",
		Long: `Stop a sandbox and free its CPU and memory. Its processes continue at the next
wake, unless --no-memory ends them. Parking a parked sandbox does nothing.`,
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: a.completeFirst(sandboxNames),
	}
	cmd.Flags().BoolVar(&request.NoMemory, "no-memory", false, "end its processes and keep only the disk")
	return a.withLifecycle(cmd, lifecycle{
		start: func(ctx context.Context, client *api.Client, args []string) (op api.Operation, err error) {
			if before, err = a.statusBefore(ctx, client, args[0]); err != nil {
				return op, err
			}
			return client.Park(ctx, args[0], request, "")
		},
		done: a.showSandbox(func(sandbox api.Sandbox, op api.Operation) error {
			// A request may have woken it again, and so consumed the image.
			hasMemory := !request.NoMemory
			if sandbox.Status == api.StatusParked {
				hasMemory = sandbox.HasMemory
			} else if before.Status == api.StatusParked {
				hasMemory = before.HasMemory
			}
			memory := "without its memory"
			if hasMemory {
				memory = "with its memory"
			}
			if hasMemory && request.NoMemory {
				defer a.notef("To end its processes and delete the memory image, wake it and park it again with --no-memory.")
			}
			// An idle park may have got there first.
			if before.Status == api.StatusParked || !a.json && hasMemory == request.NoMemory {
				return a.printf("%s is already parked, %s", displayName(sandbox), memory)
			}
			return printResult(a, sandbox, "Parked %s %s in %s", displayName(sandbox), memory, took(op))
		}),
	})
}

func (a *app) wakeCommand() *cobra.Command {
	var request api.WakeRequest
	var before api.Sandbox
	cmd := &cobra.Command{
		Use:   "wake SB",
		Short: "Wake a parked or failed sandbox, and say how deep the wake was",
		Long: `Wake a parked sandbox, or boot a failed one from its disk. You rarely need this:
a request to one of its ports, or a command inside it, wakes it too.

  warm     its paused VM was still in the cache
  memory   a new VM resumed its memory image
  cold     it booted from its disk, and its command started again`,
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: a.completeFirst(sandboxNames),
	}
	cmd.Flags().BoolVar(&request.RedeliverSecrets, "redeliver-secrets", false, "if its secrets are stale, boot it cold with the current ones")
	return a.withLifecycle(cmd, lifecycle{
		start: func(ctx context.Context, client *api.Client, args []string) (op api.Operation, err error) {
			if before, err = a.statusBefore(ctx, client, args[0]); err != nil {
				return op, err
			}
			return client.Wake(ctx, args[0], request, "")
		},
		done: a.showSandbox(func(sandbox api.Sandbox, op api.Operation) error {
			if before.Status == api.StatusRunning && before.SecretsStale == sandbox.SecretsStale {
				return a.printf("%s is already running", displayName(sandbox))
			}
			how := map[api.Depth]string{
				api.DepthWarm:   "warm, resumed from memory",
				api.DepthMemory: "resumed from its memory image",
				api.DepthCold:   "booted cold",
			}[op.Wake]
			if sandbox.Reason != "" {
				how += " (" + sandbox.Reason + ")"
			}
			return printResult(a, sandbox, "Woke %s in %s: %s", displayName(sandbox), took(op), how)
		}),
	})
}

// statusBefore reads a sandbox for a message only. A park or wake with nothing to
// do answers with an old operation, which would otherwise be reported as new.
func (a *app) statusBefore(ctx context.Context, client *api.Client, ref string) (api.Sandbox, error) {
	if a.json {
		return api.Sandbox{}, nil
	}
	return client.Get(ctx, ref)
}
