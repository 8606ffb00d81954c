// Command roused is the Rouse server: the router, the controller and the REST API.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/rouse-vm/rouse/internal/daemon"
	"github.com/rouse-vm/rouse/internal/version"
)

func main() {
	ctx, restoreSignals := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// A second signal ends the process at once. The next start adopts the VMMs.
	context.AfterFunc(ctx, restoreSignals)
	// Ctrl-C also ends a program that the log is piped to, which must not stop the parking.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)

	var options daemon.Options
	command := &cobra.Command{
		Use:     "roused",
		Short:   "Serve sandboxes' ports, park idle sandboxes, and wake them on request",
		Version: version.String(),
		Args:    cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			if err := daemon.ReadConfig(command.Flags()); err != nil {
				return err
			}
			log, err := options.Log.Open()
			if err != nil {
				return err
			}
			return daemon.Run(ctx, options, log)
		},
		SilenceErrors: true, SilenceUsage: true,
		CompletionOptions: cobra.CompletionOptions{DisableDefaultCmd: true},
	}
	options.Register(command.Flags())
	command.MarkFlagsMutuallyExclusive("listen", "caddyfile")
	if err := command.Execute(); err != nil && !errors.Is(err, context.Canceled) {
		fmt.Fprintln(os.Stderr, "roused:", err)
		os.Exit(1)
	}
}
