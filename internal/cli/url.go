package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/rouse-vm/rouse/api"
)

func (a *app) urlCommand() *cobra.Command {
	var request api.LinkRequest
	cmd := &cobra.Command{
		Use:   "url SB PORT",
		Short: "Print a link that opens a port",
		Long: `Print a link that opens a port, without waking the sandbox. For a public port it is
the bare URL. For a private one it has a ticket, which works once, within 5 minutes,
and leaves the browser signed in to that port for 12 hours.

With --expires, anyone can use the link until it expires or is revoked.`,
		Example: `  xdg-open "$(rouse url web 8080)"
  curl "$(rouse url web 8080 --path /api/items)"
  rouse url web 8080 --expires 7d --name design-review`,
		Args:              cobra.ExactArgs(2),
		ValidArgsFunction: a.completePorts,
		RunE: a.withClient(func(ctx context.Context, client *api.Client, args []string) error {
			numbers, err := parsePorts(args[1:], api.ParsePortNumber)
			if err != nil {
				return err
			}
			link, err := client.Link(ctx, args[0], numbers[0], request)
			if err != nil {
				return err
			}
			if request.Expires != nil && !a.json {
				a.notef("%s", lifeNote("Link", *link.Token))
			}
			if request.Expires != nil && link.Public {
				a.notef("Port %d is public, so anyone can open it without this link until you make it private", numbers[0])
			}
			return printResult(a, link, "%s", link.URL)
		}),
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	optionalFlag(flags, &request.Expires, "expires", "make it reusable for `DURATION`, or with none until it is revoked", parseLife)
	valueFlag(flags, &request.Name, "name", "a `NAME` to know it by in rouse token list", parseName)
	valueFlag(flags, &request.Path, "path", "open `PATH`, which may have a query", parseName)
	valueFlag(flags, &request.Domain, "domain", "use the port's custom `DOMAIN`", parseName)
	return cmd
}
