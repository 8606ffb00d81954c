package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/rouse-vm/rouse/api"
)

func (a *app) logsCommand() *cobra.Command {
	return a.withLogs(&cobra.Command{
		Use:   "logs SB",
		Short: "Print the output of a sandbox's command",
		Long: `Print the last 1 MiB that a sandbox's command wrote to stdout and stderr.

This never wakes the sandbox. --follow goes on through parks, until it is removed.`,
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: a.completeFirst(sandboxNames),
	})
}

// withLogs completes a command whose arguments are SB and perhaps a process.
func (a *app) withLogs(cmd *cobra.Command) *cobra.Command {
	var options api.LogOptions
	cmd.Flags().BoolVarP(&options.Follow, "follow", "f", false, "go on with new output")
	valueFlag(cmd.Flags(), &options.Tail, "tail", "begin with the last `N` lines", parseCount)
	cmd.RunE = a.withClient(func(ctx context.Context, client *api.Client, args []string) error {
		id := api.MainProcess
		if len(args) > 1 {
			id = args[1]
		}
		return client.CopyLogs(ctx, a.stdout, args[0], id, options)
	})
	return cmd
}
