package cli

import (
	"context"
	"errors"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/internal/specfile"
)

// readSpec reads a YAML or JSON file, or standard input for "-".
func readSpec[T specfile.Document](ctx context.Context, a *app, path string) (T, *specfile.File, error) {
	if path == "-" {
		input := stdio{in: a.stdin}.input(ctx)
		defer input.Close()
		return specfile.Read[T]("standard input", input)
	}
	file, err := os.Open(path)
	if err != nil {
		return *new(T), nil, api.Errorf(api.CodeInvalid, "%v", err)
	}
	defer file.Close()
	return specfile.Read[T](path, file)
}

func (a *app) templateCommand() *cobra.Command {
	remove := a.removeCommand("NAME", "Remove templates; sandboxes made from them do not change", (*api.Client).RemoveTemplate)
	remove.ValidArgsFunction = a.complete(templateNames)
	cmd := group("template", "Keep named settings for new sandboxes",
		a.templateSetCommand(), a.templateGetCommand(), a.templateListCommand(), remove)
	cmd.Example = `  rouse template set web web.yaml
  rouse new --template web`
	return cmd
}

func (a *app) templateSetCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "set [NAME] FILE",
		Aliases: []string{"create"},
		Short:   "Create or replace a template from a YAML or JSON file",
		Long: `Create or replace a template from a YAML or JSON file, or from standard input if
FILE is -. NAME overrides the name in the file. A file looks like this:

  name: web
  image: nginx
  memory: 256MiB
  ports: ["80:public"]
  idle_ttl: 5m
  env: {MODE: preview}
  hooks: {on_wake: nginx -s reload}
  ceilings: {max_memory: 1GiB}`,
		Example:           "  rouse template get web --json | rouse template set web-copy -",
		Args:              cobra.RangeArgs(1, 2),
		ValidArgsFunction: completeFiles,
		RunE: a.withClient(func(ctx context.Context, client *api.Client, args []string) error {
			template, file, err := readSpec[api.Template](ctx, a, args[len(args)-1])
			if err != nil {
				return err
			}
			if len(args) == 2 {
				template.Name = args[0]
			}
			if template.Name == "" {
				return usageErrorf("name: give one before the file, or as name: in it")
			}
			template, err = client.PutTemplate(ctx, template)
			if problem, ok := errors.AsType[*api.Error](err); ok && problem.Field == "name" && len(args) == 2 {
				return err
			}
			if err != nil {
				return file.Locate(err)
			}
			return printResult(a, template, "Saved template %s", template.Name)
		}),
	}
}

func (a *app) templateGetCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "get NAME",
		Short:             "Show a template; --json prints a file that template set reads",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: a.completeFirst(templateNames),
		RunE: a.withClient(func(ctx context.Context, client *api.Client, args []string) error {
			template, err := client.Template(ctx, args[0])
			if err != nil {
				return err
			}
			return printDetails(a, template, templateRows(template))
		}),
	}
}

func templateRows(t api.Template) details {
	var rows details
	rows.add("Name", t.Name)
	rows.add("Image", t.Image)
	rows.add("Command", shellWords(t.Command))
	rows.add("CPUs", unlessZero(t.CPUs))
	rows.add("Memory", unlessZero(t.Memory))
	rows.add("Ports", portList(t.Ports))
	rows.add("Idle TTL", unlessZero(t.IdleTTL))
	rows.add("TTL", unlessZero(t.TTL))
	rows.add("Env", sortedPairs(t.Env)...)
	rows.add("Label", sortedPairs(t.Labels)...)
	rows.add("Secrets", strings.Join(t.Secrets, ", "))
	rows.add("Network", string(t.Network))
	return slices.Concat(rows, networkRows(valueOr(t.NetworkPolicy)), automationRows(t.Hooks, valueOr(t.SnapshotSchedule)), ceilingRows(t.Ceilings, ""))
}

func (a *app) templateListCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "list",
		Aliases: []string{"ls"},
		Short:   "List templates",
		Args:    cobra.NoArgs,
		RunE: a.withClient(func(ctx context.Context, client *api.Client, _ []string) error {
			templates, err := client.Templates(ctx)
			if err != nil {
				return err
			}
			header := []string{"NAME", "IMAGE", "CPUS", "MEMORY", "PORTS", "IDLE-TTL", "TTL"}
			return printList(a, templates, header, func(t api.Template) []string {
				return []string{t.Name, t.Image, unlessZero(t.CPUs), unlessZero(t.Memory), portList(t.Ports), unlessZero(t.IdleTTL), unlessZero(t.TTL)}
			})
		}),
	}
}
