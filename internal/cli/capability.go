package cli

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/rouse-vm/rouse/api"
)

func (a *app) capabilityCommand() *cobra.Command {
	cmd := group("capability", "Show the workspace's gates and what this token may do", a.gateCommand("enable", true), a.gateCommand("disable", false))
	cmd.Aliases = []string{"capabilities"}
	cmd.Long = `Show the workspace's gates and what this token may do. The gates are all on until
they are disabled:

  ports            port-forward, SSH and published TCP ports
  preview          ports' URLs, their custom domains, and rouse url
  egress_domains   the domain rules of network policies`
	unknown := cmd.RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) > 0 {
			return unknown(cmd, args)
		}
		return a.withClient(a.showPermissions)(cmd, args)
	}
	return cmd
}

func (a *app) showPermissions(ctx context.Context, client *api.Client, _ []string) error {
	permissions, err := client.Permissions(ctx)
	if err != nil {
		return err
	}
	rows, token := gateRows(permissions.Gates), permissions.Token
	if token.Kind == api.TokenAdmin {
		rows.add("Token", "admin, which may do everything")
	} else {
		rows.add("Token", strings.TrimSpace(token.ID+" "+token.Name))
		rows.add("Capabilities", capabilityList(token.Capabilities))
		rows.add("Sandbox", cmp.Or(token.SandboxID, "any"))
		rows.add("Port", portLimit(token))
		rows.add("Expires", expiry(token))
	}
	return printDetails(a, permissions, rows)
}

func gateRows(gates api.Gates) (rows details) {
	for _, gate := range api.AllGates() {
		state := "on"
		if err := gates.Check(gate); err != nil {
			_, hint, _ := strings.Cut(err.Error(), "gate): ")
			state = "off: " + hint
		}
		rows.add("Gate "+string(gate), state)
	}
	return rows
}

func (a *app) gateCommand(verb string, on bool) *cobra.Command {
	names := each(api.AllGates(), func(gate api.Gate) string { return string(gate) })
	short := "Turn gates on"
	if !on {
		short = "Turn gates off, and end the streams that came through them"
	}
	return &cobra.Command{
		Use:               verb + " GATE...",
		Short:             short,
		Args:              cobra.MinimumNArgs(1),
		ValidArgsFunction: completeWords(names...),
		RunE: a.withClient(func(ctx context.Context, client *api.Client, args []string) error {
			var changes api.Gates
			for _, arg := range args {
				name := strings.ReplaceAll(strings.ToLower(strings.TrimSpace(arg)), "-", "_")
				if !slices.Contains(names, name) {
					return usageErrorf("%q is not a gate: there are %s", arg, strings.Join(names, ", "))
				}
				changes = changes.With(api.Gate(name), on)
			}
			gates, err := client.SetGates(ctx, changes)
			if err != nil {
				return err
			}
			return printDetails(a, gates, gateRows(gates))
		}),
	}
}
