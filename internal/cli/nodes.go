package cli

import (
	"cmp"
	"context"
	"fmt"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/rouse-vm/rouse/api"
)

func (a *app) nodesCommand() *cobra.Command {
	list := &cobra.Command{Use: "list", Aliases: []string{"ls"}, Short: "List nodes", Args: cobra.NoArgs, RunE: a.withClient(a.listNodes)}
	cmd := group("nodes", "List the machines that run sandboxes, and cordon them", list,
		a.cordonCommand("cordon", "Keep new sandboxes off a node; its own go on", true),
		a.cordonCommand("uncordon", "Let a node take new sandboxes again", false), a.forgetCommand())
	cmd.Aliases = []string{"node"}
	unknown := cmd.RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) > 0 {
			return unknown(cmd, args)
		}
		return list.RunE(cmd, args)
	}
	return cmd
}

func (a *app) listNodes(ctx context.Context, client *api.Client, _ []string) error {
	nodes, err := client.Nodes(ctx)
	if err != nil {
		return err
	}
	header := []string{"NAME", "STATUS", "WORKSPACE", "SANDBOXES", "CPUS", "MEMORY", "RUNTIME", "ADDRESS", "HEARTBEAT"}
	return printList(a, nodes, header, func(n api.Node) []string {
		status, workspace, heartbeat := string(n.Status), "copy", "-"
		if n.Cordoned {
			status += ",CORDONED"
		}
		if n.WorkspaceOwner {
			workspace = "owner"
		}
		if !n.HeartbeatAt.IsZero() {
			heartbeat = ago(n.HeartbeatAt)
		}
		return []string{
			n.Name, status, workspace, strconv.Itoa(n.Sandboxes), fmt.Sprintf("%d/%d", n.Reserved.CPUs, n.Capacity.CPUs),
			fmt.Sprintf("%s/%s", n.Reserved.Memory, n.Capacity.Memory), n.Runtime, cmp.Or(n.Address, "-"), heartbeat,
		}
	})
}

func (a *app) cordonCommand(verb, short string, cordoned bool) *cobra.Command {
	return &cobra.Command{
		Use: verb + " NODE", Short: short, Args: cobra.ExactArgs(1),
		RunE: a.withClient(func(ctx context.Context, client *api.Client, args []string) error {
			node, err := client.Cordon(ctx, args[0], cordoned)
			if err != nil {
				return err
			}
			return printResult(a, node, "Node %s is %sed", node.Name, verb)
		}),
	}
}

func (a *app) forgetCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "forget NODE",
		Short: "Take a node that is down out of the cluster",
		Long: `Take a node that is down out of the cluster, and free its sandboxes' names. Nothing
on its disk is touched. If it starts again it joins again, and its sandboxes lose the
names that others have taken meanwhile.`,
		Args: cobra.ExactArgs(1),
		RunE: a.withClient(func(ctx context.Context, client *api.Client, args []string) error {
			if err := client.ForgetNode(ctx, args[0]); err != nil || a.json {
				return err
			}
			return a.printf("Forgot node %s", args[0])
		}),
	}
}
