package cli

import (
	"context"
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
		Use:   "open SB PORT[:OPTION]...",
		Short: "Serve ports, or replace their options",
		Long: `Serve ports, or replace all their options, whether the sandbox runs or is parked.
A port is private unless marked public. Streams that a change shuts out are closed.

  public                   serve it without a token
  no-wake                  refuse requests while the sandbox is parked
  h2c                      speak cleartext HTTP/2 to the app, as gRPC needs
  host=HOST                send the app this Host, for one that wants localhost
  ready-path=PATH          after a start or wake, hold requests until PATH answers
  no-wake-path=PATH        answer PATH without a wake; may end in *; repeatable
  domain=NAME              also serve it at this host name; repeatable
  publish=[ADDRESS:]PORT   also listen for raw TCP on the host, with no token`,
		Example: `  rouse ports open web 5173:host=localhost
  rouse ports open shop 8080:public:domain=shop.example.com:no-wake-path=/healthz
  rouse ports open db 5432:publish=15432`,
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
	return printList(a, sandbox.Ports, []string{"PORT", "ACCESS", "WAKES", "PROTOCOL", "URL", "OPTIONS"}, func(port api.Port) []string {
		protocol := "http/1.1"
		if port.H2C {
			protocol = "h2c"
		}
		return []string{portNumber(port), portAccess(port), yesNo(!port.NoWake), protocol, port.URL, strings.Join(port.Options(), ":")}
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
