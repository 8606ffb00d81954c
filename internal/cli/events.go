package cli

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/rouse-vm/rouse/api"
)

func (a *app) eventsCommand() *cobra.Command {
	var follow bool
	cmd := &cobra.Command{
		Use:   "events [SB]",
		Short: "Show the event log of one sandbox or of all",
		Long: `Show events, oldest first, without waking anything. --json prints an array, or
with --follow one object on each line.`,
		Example:           "  rouse events web --follow",
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: a.completeFirst(sandboxNames),
		RunE: a.withClient(func(ctx context.Context, client *api.Client, args []string) error {
			var filter api.EventFilter
			if len(args) == 1 {
				// The ID outlasts a rename and a removal.
				sandbox, err := client.Get(ctx, args[0])
				if err != nil {
					return err
				}
				filter.Sandbox = sandbox.ID
			}
			return a.printEvents(ctx, client, filter, follow)
		}),
	}
	cmd.Flags().BoolVarP(&follow, "follow", "f", false, "go on with new events until interrupted")
	return cmd
}

func (a *app) printEvents(ctx context.Context, client *api.Client, filter api.EventFilter, follow bool) error {
	events := client.AllEvents(ctx, filter)
	if follow {
		events = client.FollowEvents(ctx, filter)
	}
	all := []api.Event{}
	for event, err := range events {
		switch {
		case err != nil:
		case !a.json:
			err = a.printEvent(event)
		case follow:
			err = writeJSON(a.stdout, event, "")
		default:
			all = append(all, event)
		}
		if err != nil {
			return err
		}
	}
	if a.json && !follow {
		return printJSON(a, all)
	}
	return nil
}

// printEvent uses fixed widths, since a table cannot be aligned before it ends.
func (a *app) printEvent(event api.Event) error {
	what := string(event.Kind)
	if event.Kind == api.EventStatus {
		what = strings.TrimPrefix(fmt.Sprintf("%s -> %s", event.From, event.Status), " -> ")
	}
	line := fmt.Sprintf("%s  %-18s  %-22s  %s",
		event.Time.Local().Format("2006-01-02 15:04:05.000"), cmp.Or(event.SandboxName, event.SandboxID), what, event.Message)
	if err := a.printf("%s", strings.TrimRight(line, " ")); err != nil || event.Output == "" {
		return err
	}
	const indent = "    | "
	_, err := fmt.Fprintln(a.stdout, indent+printableLines(event.Output, indent))
	return err
}
