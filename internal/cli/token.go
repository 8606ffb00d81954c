package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/rouse-vm/rouse/api"
)

func (a *app) tokenCommand() *cobra.Command {
	return group("token", "Make, list and revoke session tokens and links", a.tokenCreateCommand(), a.tokenListCommand(), a.tokenRevokeCommand())
}

func (a *app) tokenCreateCommand() *cobra.Command {
	var request api.TokenRequest
	var lists [][]api.Capability
	cmd := &cobra.Command{
		Use:     "create --capability NAME[,NAME]... [flags]",
		Aliases: []string{"new"},
		Short:   "Make a session token, and print it this once",
		Long: `Make a session token, and print it this once. It goes in ROUSE_TOKEN, or in the
Rouse-Token header of a request to a port. The capabilities are:

  read        sandboxes, with their logs, processes, events and snapshots
  metrics     sandboxes' stats, and /metrics
  ports       private ports, port-forward, and rouse url
  exec        exec, shell, processes and SSH
  files       cp and file
  lifecycle   park and wake

All else needs the admin token.`,
		Example: `  rouse token create --capability ports --sandbox web --port 8080 --expires 30d
  ROUSE_TOKEN=$(rouse token create --capability exec,files --sandbox ci --name deploy)`,
		DisableFlagsInUseLine: true,
		Args:                  cobra.NoArgs,
		RunE: a.withClient(func(ctx context.Context, client *api.Client, _ []string) error {
			if request.Capabilities = slices.Concat(lists...); len(lists) == 0 {
				return usageErrorf("--capability is required: one or more of %s", capabilityList(api.Capabilities()))
			}
			made, err := client.CreateToken(ctx, request)
			if err != nil {
				return err
			}
			if !a.json {
				a.notef("%s", lifeNote("Token", made.Token))
			}
			return printResult(a, made, "%s", made.Secret)
		}),
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	repeatedFlag(flags, &lists, "capability", "let it do `NAME`", parseCapabilities)
	valueFlag(flags, &request.Sandbox, "sandbox", "limit it to the sandbox `SB`", parseName)
	valueFlag(flags, &request.Port, "port", "limit it to one `PORT` of that sandbox", api.ParsePortNumber)
	optionalFlag(flags, &request.Expires, "expires", "end it after `DURATION`, or none (default 24h)", parseLife)
	valueFlag(flags, &request.Name, "name", "a `NAME` to know it by in the list", parseName)
	completeFlag(cmd, "capability", completeWords(strings.Split(capabilityList(api.Capabilities()), ",")...))
	completeFlag(cmd, "sandbox", a.complete(sandboxNames))
	return cmd
}

func parseCapabilities(text string) (list []api.Capability, err error) {
	for word := range strings.SplitSeq(text, ",") {
		capability := api.Capability(strings.ToLower(strings.TrimSpace(word)))
		if !slices.Contains(api.Capabilities(), capability) {
			return nil, fmt.Errorf("%q is not one of %s", word, capabilityList(api.Capabilities()))
		}
		list = append(list, capability)
	}
	return list, nil
}

// parseLife takes only the word for "no limit": one who writes 0 or 0s means the opposite.
func parseLife(text string) (api.Duration, error) {
	life, err := api.ParseDuration(text)
	if err == nil && life == 0 && !strings.EqualFold(strings.TrimSpace(text), "none") {
		err = fmt.Errorf("%q is no time at all: write at least 1s, or none for no limit", text)
	}
	return life, err
}

func capabilityList(list []api.Capability) string {
	return strings.Join(each(list, func(c api.Capability) string { return string(c) }), ",")
}

func lifeNote(noun string, token api.Token) string {
	until := "until it is revoked"
	if !token.ExpiresAt.IsZero() {
		until = "until " + moment(token.ExpiresAt)
	}
	return fmt.Sprintf("%s %s works %s. To end it: rouse token revoke %[2]s", noun, token.ID, until)
}

func (a *app) tokenListCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "list [SB]",
		Aliases:           []string{"ls"},
		Short:             "List live tokens, links and browsers' cookies, without their secrets",
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: a.completeFirst(sandboxNames),
		RunE: a.withClient(func(ctx context.Context, client *api.Client, args []string) error {
			tokens, err := client.Tokens(ctx, cmp.Or(args...))
			if err != nil && !errors.Is(err, api.ErrIncomplete) {
				return err
			}
			return cmp.Or(printList(a, tokens, []string{"ID", "KIND", "NAME", "CAPABILITIES", "SANDBOX", "PORT", "EXPIRES"}, func(token api.Token) []string {
				return []string{token.ID, string(token.Kind), token.Name, capabilityList(token.Capabilities), token.SandboxID, portLimit(token), expiry(token)}
			}), err)
		}),
	}
}

func portLimit(token api.Token) string {
	if token.Port == 0 {
		return ""
	}
	return fmt.Sprint(token.Port)
}

func expiry(token api.Token) string {
	if token.ExpiresAt.IsZero() {
		return "never"
	}
	return moment(token.ExpiresAt)
}

func (a *app) tokenRevokeCommand() *cobra.Command {
	cmd := a.removeCommand("ID", "End tokens or links at once, with their streams and the links that they made",
		func(client *api.Client, ctx context.Context, id string) error {
			// A secret would go into the request's URL, and so into the log of any proxy.
			if strings.Contains(id, "rouse_") {
				return api.Errorf(api.CodeInvalid, "that is a secret, and not its ID: `rouse token list` shows the IDs")
			}
			return client.RevokeToken(ctx, id)
		})
	cmd.Use, cmd.Aliases = "revoke ID...", []string{"remove", "rm"}
	cmd.ValidArgsFunction = a.complete(func(ctx context.Context, client *api.Client) ([]string, error) {
		tokens, err := client.Tokens(ctx, "")
		return each(tokens, func(token api.Token) string { return token.ID }), err
	})
	return cmd
}
