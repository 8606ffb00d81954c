package cli

import (
	"cmp"
	"context"

	"github.com/spf13/cobra"

	"github.com/rouse-vm/rouse/api"
)

func (a *app) policyCommand() *cobra.Command {
	return group("policy", "Show or replace the ceilings on every sandbox", a.policyGetCommand(), a.policySetCommand())
}

func (a *app) policyGetCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "get",
		Short: "Show the workspace policy; --json prints a file that policy set reads",
		Args:  cobra.NoArgs,
		RunE: a.withClient(func(ctx context.Context, client *api.Client, _ []string) error {
			policy, err := client.Policy(ctx)
			if err != nil {
				return err
			}
			return a.printPolicy(policy)
		}),
	}
}

func (a *app) policySetCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "set FILE",
		Short: "Replace the ceilings, and set gates, from a YAML or JSON file",
		Long: `Set the workspace policy from a YAML or JSON file, or from standard input if FILE
is -. Its keys are max_cpus, max_memory, max_idle_ttl, max_ttl and gates. A ceiling
that is left out caps nothing, and a gate that is left out stays as it is.`,
		Example: `  echo '{max_memory: 2GiB, max_ttl: 7d, gates: {preview: false}}' | rouse policy set -
  echo '{}' | rouse policy set -`,
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: completeFiles,
		RunE: a.withClient(func(ctx context.Context, client *api.Client, args []string) error {
			policy, file, err := readSpec[api.Policy](ctx, a, args[0])
			if err != nil {
				return err
			}
			if policy, err = client.SetPolicy(ctx, policy); err != nil {
				return file.Locate(err)
			}
			return a.printPolicy(policy)
		}),
	}
}

func (a *app) printPolicy(policy api.Policy) error {
	return printDetails(a, policy, append(ceilingRows(policy.Ceilings, "no limit"), gateRows(policy.Gates)...))
}

func ceilingRows(c api.Ceilings, unset string) details {
	var rows details
	rows.add("Max CPUs", cmp.Or(unlessZero(c.MaxCPUs), unset))
	rows.add("Max memory", cmp.Or(unlessZero(c.MaxMemory), unset))
	rows.add("Max idle TTL", cmp.Or(unlessZero(c.MaxIdleTTL), unset))
	rows.add("Max TTL", cmp.Or(unlessZero(c.MaxTTL), unset))
	return rows
}
