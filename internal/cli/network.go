package cli

import (
	"cmp"
	"context"
	"net"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/rouse-vm/rouse/api"
)

func (a *app) networkCommand() *cobra.Command {
	return group("network", "Show or replace what a sandbox may connect to, and see why traffic was refused",
		a.networkGetCommand(), a.networkSetCommand(), a.networkLogCommand(), a.networkCheckCommand())
}

func (a *app) networkGetCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "get SB",
		Short:             "Show a sandbox's network policy; --json prints a file that network set reads",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: a.completeFirst(sandboxNames),
		RunE: a.withClient(func(ctx context.Context, client *api.Client, args []string) error {
			network, err := client.Network(ctx, args[0])
			if err != nil {
				return err
			}
			return a.printNetwork(network)
		}),
	}
}

func (a *app) networkSetCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "set SB FILE",
		Short: "Replace a sandbox's network policy from a YAML or JSON file",
		Long: `Replace a sandbox's whole network policy from a YAML or JSON file, or from standard
input if FILE is -. Its lists are allow_out, deny_out, allow_in, allow_out_domains and
deny_out_domains. One that is left out is cleared, and what no list allows is denied.

When it returns, the connections that the new policy forbids are closed.`,
		Example: `  echo 'allow_out_domains: [github.com, "*.github.com"]' | rouse network set web -
  echo '{}' | rouse network set web -`,
		Args: cobra.ExactArgs(2),
		ValidArgsFunction: func(cmd *cobra.Command, args []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
			if len(args) == 1 {
				return completeFiles(cmd, nil, typed)
			}
			return a.completeFirst(sandboxNames)(cmd, args, typed)
		},
		RunE: a.withClient(func(ctx context.Context, client *api.Client, args []string) error {
			network, file, err := readSpec[api.Network](ctx, a, args[1])
			if err != nil {
				return err
			}
			if network, err = client.SetNetwork(ctx, args[0], network.NetworkPolicy); err != nil {
				return file.Locate(err)
			}
			return a.printNetwork(network)
		}),
	}
}

func (a *app) printNetwork(network api.Network) error {
	defer a.noteNetwork(network.Notices)
	if rows := networkRows(network.NetworkPolicy); len(rows) > 0 {
		return printDetails(a, network, rows)
	}
	return printResult(a, network, "The policy is empty: all traffic is denied.")
}

func (a *app) noteNetwork(notices []string) {
	for _, notice := range notices {
		a.notef("note: %s", notice)
	}
}

func (a *app) networkLogCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "log SB",
		Short:             "List the recent verdicts on a sandbox's traffic, with the rule that decided each",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: a.completeFirst(sandboxNames),
		RunE: a.withClient(func(ctx context.Context, client *api.Client, args []string) error {
			log, err := client.NetworkLog(ctx, args[0])
			if err != nil {
				return err
			}
			return printList(a, log, []string{"LAST", "COUNT", "VERDICT", "TRAFFIC", "WHY"}, func(e api.NetworkLogEntry) []string {
				what := traffic(e.NetworkVerdict)
				if e.Inbound {
					what = e.Protocol + " from " + e.Address + " to port " + strconv.Itoa(int(e.Port))
				}
				return []string{ago(e.Time), strconv.Itoa(e.Count), e.Verdict, what, e.Explanation}
			})
		}),
	}
}

func traffic(v api.NetworkVerdict) string {
	host := cmp.Or(v.Name, v.Address)
	if v.Port != 0 {
		host = net.JoinHostPort(host, strconv.Itoa(int(v.Port)))
	}
	switch {
	case host == "":
		return v.Protocol
	case v.Name != "" && v.Address != "":
		return v.Protocol + " " + host + " (" + v.Address + ")"
	}
	return v.Protocol + " " + host
}

func (a *app) networkCheckCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "check SB HOST:PORT",
		Short: "Explain the verdict that a connection would get, and send nothing",
		Long: `Explain the verdict that a sandbox's connection would get. Nothing is sent, no name
is resolved, and the sandbox is not woken. The target may also be HOST:PORT/udp, a URL,
or a name alone for its lookup.

The verdict is allow or deny, or depends if that needs the name or the address that
was not given. Whichever it is, the exit status is 0.`,
		Example: `  rouse network check web api.github.com:443
  rouse network check web db.internal:5432`,
		Args:              cobra.ExactArgs(2),
		ValidArgsFunction: a.completeFirst(sandboxNames),
		RunE: a.withClient(func(ctx context.Context, client *api.Client, args []string) error {
			verdict, err := client.CheckNetwork(ctx, args[0], args[1])
			if err != nil {
				return err
			}
			return printResult(a, verdict, "%s %s: %s", verdict.Verdict, traffic(verdict), verdict.Explanation)
		}),
	}
}

func egressFinding(status api.EgressStatus) finding {
	switch status {
	case api.EgressOff:
		return finding{Check: "egress", Status: verdictOK, Detail: "off by --no-egress, so guests have no network"}
	case api.EgressDown:
		return finding{"egress", verdictProblem, "the daemon is down, so guests have no network", "see roused's log, and start the rouse-egress that its --egress-socket names, if any"}
	}
	return finding{Check: "egress", Status: verdictOK, Detail: "up"}
}
