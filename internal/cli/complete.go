package cli

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/rouse-vm/rouse/api"
)

// completionTimeout keeps the shell responsive when the server is not.
const completionTimeout = 3 * time.Second

// nameSource lists the names that a shell may offer.
type nameSource func(context.Context, *api.Client) ([]string, error)

// complete offers names from the server that are not on the command line yet.
func (a *app) complete(source nameSource) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
		client, err := a.client()
		if err != nil {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
		defer cancel()
		names, _ := source(ctx, client)
		return slices.DeleteFunc(names, func(name string) bool {
			return !strings.HasPrefix(name, prefix) || slices.Contains(args, name)
		}), cobra.ShellCompDirectiveNoFileComp
	}
}

// completeFirst is complete for a command whose first argument alone is such a name.
func (a *app) completeFirst(source nameSource) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
		if len(args) > 0 {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		return a.complete(source)(cmd, args, prefix)
	}
}

// completeFlag sets how a flag's value is completed. It panics on a flag that cmd lacks.
func completeFlag(cmd *cobra.Command, flag string, complete cobra.CompletionFunc) {
	if err := cmd.RegisterFlagCompletionFunc(flag, complete); err != nil {
		panic(err)
	}
}

func sandboxNames(ctx context.Context, client *api.Client) ([]string, error) {
	sandboxes, err := listSandboxes(ctx, client, api.SandboxFilter{})
	return each(sandboxes, displayName), err
}

func imageNames(ctx context.Context, client *api.Client) ([]string, error) {
	images, err := client.Images(ctx)
	return each(images, func(image api.Image) string { return image.Name }), err
}

func templateNames(ctx context.Context, client *api.Client) ([]string, error) {
	templates, err := client.Templates(ctx)
	return each(templates, func(template api.Template) string { return template.Name }), err
}

func secretNames(ctx context.Context, client *api.Client) ([]string, error) {
	secrets, err := client.Secrets(ctx)
	return each(secrets, func(secret api.Secret) string { return secret.Name }), err
}

func each[T, R any](items []T, convert func(T) R) []R {
	results := make([]R, len(items))
	for i, item := range items {
		results[i] = convert(item)
	}
	return results
}

func completeWords(words ...string) cobra.CompletionFunc {
	return cobra.FixedCompletions(words, cobra.ShellCompDirectiveNoFileComp)
}

func completeFiles(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
	return nil, cobra.ShellCompDirectiveDefault
}
