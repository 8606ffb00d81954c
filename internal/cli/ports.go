package cli

import (
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/rouse-vm/rouse/api"
)

func (a *app) portsCommand() *cobra.Command {
	cmd := group("ports", "Open, close and list the ports that the router serves",
		a.portsOpenCommand(), a.portsCloseCommand(), a.portsListCommand())
	cmd.Example = `  rouse ports open web 8080:public 9090:no-wake
  rouse ports close web 9090`
	return cmd
}

func (a *app) portsOpenCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "open SB PORT[:public][:no-wake][:h2c]...",
		Short: "Serve ports, or replace their options",
		Long: `Serve ports, or replace their options. A port is private unless marked public.

  public    serve it without a token
  no-wake   refuse requests while the sandbox is parked
  h2c       speak cleartext HTTP/2 to the app, as gRPC needs`,
		Args:              cobra.MinimumNArgs(2),
		ValidArgsFunction: a.completeFirst(sandboxNames),
		RunE: a.withClient(func(ctx context.Context, client *api.Client, args []string) error {
			ports, err := parsePorts(args[1:], api.ParsePort)
			if err != nil {
				return err
			}
			return a.printPorts(client.Update(ctx, args[0], api.UpdateRequest{OpenPorts: ports}))
		}),
	}
}

func (a *app) portsCloseCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "close SB PORT...",
		Short:             "Stop serving ports",
		Args:              cobra.MinimumNArgs(2),
		ValidArgsFunction: a.completePorts,
		RunE: a.withClient(func(ctx context.Context, client *api.Client, args []string) error {
			numbers, err := parsePorts(args[1:], api.ParsePortNumber)
			if err != nil {
				return err
			}
			return a.printPorts(client.Update(ctx, args[0], api.UpdateRequest{ClosePorts: numbers}))
		}),
	}
}

func (a *app) portsListCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "list SB",
		Aliases:           []string{"ls"},
		Short:             "List a sandbox's ports and their URLs",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: a.completeFirst(sandboxNames),
		RunE: a.withClient(func(ctx context.Context, client *api.Client, args []string) error {
			return a.printPorts(client.Get(ctx, args[0]))
		}),
	}
}

func (a *app) urlCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "url SB PORT",
		Short:             "Print the URL of a port",
		Long:              "Print the URL of a port. A private port also needs a token, in the Rouse-Token header.",
		Example:           `  curl "$(rouse url web 8080)"`,
		Args:              cobra.ExactArgs(2),
		ValidArgsFunction: a.completePorts,
		RunE: a.withClient(func(ctx context.Context, client *api.Client, args []string) error {
			numbers, err := parsePorts(args[1:], api.ParsePortNumber)
			if err != nil {
				return err
			}
			sandbox, err := client.Get(ctx, args[0])
			if err != nil {
				return err
			}
			if sandbox.Status == api.StatusTerminated {
				return api.Errorf(api.CodeRemoved, "sandbox %s was removed", displayName(sandbox))
			}
			i := slices.IndexFunc(sandbox.Ports, func(port api.Port) bool { return port.Port == numbers[0] })
			if i < 0 {
				return api.Errorf(api.CodeNotFound, "port %[2]d of %[1]s is not open: rouse ports open %[1]s %[2]d", displayName(sandbox), numbers[0])
			}
			return printResult(a, sandbox.Ports[i], "%s", sandbox.Ports[i].URL)
		}),
	}
}

func parsePorts[T any](args []string, parse func(string) (T, error)) ([]T, error) {
	ports := make([]T, len(args))
	for i, arg := range args {
		var err error
		if ports[i], err = parse(arg); err != nil {
			return nil, usageErrorf("port: %v", err)
		}
	}
	return ports, nil
}

// printPorts prints the ports of the sandbox that a call returned.
func (a *app) printPorts(sandbox api.Sandbox, err error) error {
	if err != nil {
		return err
	}
	return printList(a, sandbox.Ports, []string{"PORT", "ACCESS", "WAKES", "PROTOCOL", "URL"}, func(port api.Port) []string {
		protocol := "http/1.1"
		if port.H2C {
			protocol = "h2c"
		}
		return []string{portNumber(port), portAccess(port), yesNo(!port.NoWake), protocol, port.URL}
	})
}

func portNumber(port api.Port) string { return strconv.Itoa(int(port.Port)) }

func portAccess(port api.Port) string {
	if port.Public {
		return "public"
	}
	return "private"
}

func portList(ports []api.Port) string { return strings.Join(each(ports, api.Port.String), ",") }

// completePorts offers a sandbox, and then its open ports.
func (a *app) completePorts(cmd *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
	if len(args) == 0 {
		return a.complete(sandboxNames)(cmd, args, prefix)
	}
	return a.complete(func(ctx context.Context, client *api.Client) ([]string, error) {
		sandbox, err := client.Get(ctx, args[0])
		return each(sandbox.Ports, portNumber), err
	})(cmd, args, prefix)
}
