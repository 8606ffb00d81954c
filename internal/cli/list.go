package cli

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/rouse-vm/rouse/api"
)

func (a *app) listCommand() *cobra.Command {
	var filter api.SandboxFilter
	var quiet bool
	cmd := &cobra.Command{
		Use:     "list",
		Aliases: []string{"ls"},
		Short:   "List sandboxes",
		Long:    "List sandboxes. Removed ones appear only with --status terminated.",
		Example: `  rouse list --status parked
  rouse list --lineage db
  rouse list --label branch=main --quiet | xargs -r rouse rm`,
		Args: cobra.NoArgs,
		RunE: a.withClient(func(ctx context.Context, client *api.Client, _ []string) error {
			sandboxes, err := listSandboxes(ctx, client, filter)
			if err != nil && !errors.Is(err, api.ErrIncomplete) {
				return err
			}
			if !quiet || a.json {
				return cmp.Or(a.printSandboxes(sandboxes), err)
			}
			return cmp.Or(a.printTable(each(sandboxes, func(sandbox api.Sandbox) []string { return []string{sandbox.ID} })), err)
		}),
	}
	flags := cmd.Flags()
	valueFlag(flags, (*string)(&filter.Status), "status", "only those with `STATUS`, such as running, parked or failed", parseName)
	pairsFlag(flags, &filter.Labels, "label", "only those with the label `KEY=VALUE`")
	valueFlag(flags, &filter.Parent, "parent", "only those forked or restored from `SB`", parseName)
	valueFlag(flags, &filter.Lineage, "lineage", "only those that share their first ancestor with `SB`", parseName)
	flags.BoolVarP(&quiet, "quiet", "q", false, "print only IDs")
	completeFlag(cmd, "status", completeWords(each(api.Statuses(), func(s api.Status) string { return strings.ToLower(string(s)) })...))
	completeFlag(cmd, "parent", a.complete(sandboxNames))
	completeFlag(cmd, "lineage", a.complete(sandboxNames))
	return cmd
}

func listSandboxes(ctx context.Context, client *api.Client, filter api.SandboxFilter) ([]api.Sandbox, error) {
	var sandboxes []api.Sandbox
	for sandbox, err := range client.AllSandboxes(ctx, filter) {
		if err != nil {
			return sandboxes, err
		}
		sandboxes = append(sandboxes, sandbox)
	}
	return sandboxes, nil
}

// printSandboxes has the columns NODE and PARENT only when one of them has such a thing.
func (a *app) printSandboxes(sandboxes []api.Sandbox) error {
	header := []string{"ID", "NAME", "STATUS", "IMAGE", "CPUS", "MEMORY", "PORTS", "CREATED"}
	clustered := len(sandboxes) > 0 && sandboxes[0].Node != ""
	if clustered {
		header = append(header, "NODE")
	}
	if slices.ContainsFunc(sandboxes, func(sandbox api.Sandbox) bool { return sandbox.ParentID != "" }) {
		header = append(header, "PARENT")
	}
	names := map[string]string{}
	for _, sandbox := range sandboxes {
		names[sandbox.ID] = sandbox.Name
	}
	return printList(a, sandboxes, header, func(s api.Sandbox) []string {
		row := []string{s.ID, s.Name, string(s.Status), s.Image, strconv.Itoa(s.CPUs), s.Memory.String(), portList(s.Ports), ago(s.CreatedAt)}
		if clustered {
			row = append(row, s.Node)
		}
		return append(row, cmp.Or(names[s.ParentID], s.ParentID))[:len(header)]
	})
}

// displayName is how the user would refer to a sandbox.
func displayName(sandbox api.Sandbox) string { return cmp.Or(sandbox.Name, sandbox.ID) }
