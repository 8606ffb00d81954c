package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/internal/specfile"
)

const (
	portUsage    = "serve `PORT[:OPTION]...`, such as 8080:public; rouse ports open --help lists the options"
	idleTTLUsage = "park after `DURATION` without activity, or none"
	ttlUsage     = "remove it `DURATION` after its creation, or none"
)

type newFlags struct {
	request    api.CreateRequest
	automation automationFlags
	policyFile string
}

func (a *app) newCommand() *cobra.Command {
	var f newFlags
	cmd := &cobra.Command{
		Use:     "new [flags] [-- COMMAND...]",
		Aliases: []string{"create"},
		Short:   "Create a sandbox",
		Long: `Create a sandbox and wait until it runs. A COMMAND replaces the image's entrypoint
and command. Flags override the template. Ports are private unless marked public.`,
		Example: `  rouse new --name web --port 8080:public --idle-ttl 5m -- httpd -f -p 8080
  rouse new --image postgres --memory 1GiB --secret POSTGRES_PASSWORD --wait-port 5432
  rouse new --template ci --label branch=main --ttl 2h`,
		DisableFlagsInUseLine: true,
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) > 0 && cmd.ArgsLenAtDash() != 0 {
				return fmt.Errorf("unexpected argument %q: a name goes after --name, and a command after --", args[0])
			}
			return checkSecretNames(f.request.Secrets)
		},
	}
	f.add(cmd)
	completeFlag(cmd, "image", a.complete(imageNames))
	completeFlag(cmd, "template", a.complete(templateNames))
	completeFlag(cmd, "secret", a.complete(secretNames))
	completeFlag(cmd, "network", completeWords(string(api.NetworkByPolicy), string(api.NetworkNone)))
	completeFlag(cmd, "network-policy", completeFiles)
	return a.withLifecycle(cmd, lifecycle{
		start: func(ctx context.Context, client *api.Client, args []string) (api.Operation, error) {
			f.request.Command = args
			return a.create(ctx, client, f)
		},
		started: a.showSandbox(func(sandbox api.Sandbox, _ api.Operation) error {
			if note := expiryNote(sandbox); note != "" {
				a.notef("%s", note)
			}
			return nil
		}),
		done: a.showSandbox(func(sandbox api.Sandbox, _ api.Operation) error { return a.printCreated("Created", sandbox) }),
	})
}

func (f *newFlags) add(cmd *cobra.Command) {
	flags, request := cmd.Flags(), &f.request
	flags.SortFlags = false
	valueFlag(flags, &request.Name, "name", "a `NAME` to use in commands and URLs", parseName)
	valueFlag(flags, &request.Image, "image", "an imported `IMAGE` (default base)", parseName)
	valueFlag(flags, &request.Template, "template", "start from the settings of `TEMPLATE`", parseName)
	valueFlag(flags, &request.Node, "node", "run on `NODE` (default: one with room)", parseName)
	valueFlag(flags, &request.CPUs, "cpus", "`N` vCPUs (default 1)", parseCount)
	valueFlag(flags, &request.Memory, "memory", "`SIZE` of memory, a multiple of 16MiB from 64MiB (default 512MiB)", parseMemory)
	optionalFlag(flags, &request.IdleTTL, "idle-ttl", idleTTLUsage, api.ParseDuration)
	optionalFlag(flags, &request.TTL, "ttl", ttlUsage, api.ParseDuration)
	repeatedFlag(flags, &request.Ports, "port", portUsage, api.ParsePort)
	pairsFlag(flags, &request.Env, "env", "set the variable `KEY=VALUE`")
	pairsFlag(flags, &request.Labels, "label", "add the label `KEY=VALUE`")
	repeatedFlag(flags, &request.Secrets, "secret", "deliver the secret `NAME`", parseName)
	valueFlag(flags, &request.Network, "network", "the network `MODE`: policy (default) or none", api.ParseNetworkMode)
	valueFlag(flags, &f.policyFile, "network-policy", "read the network policy from a YAML or JSON `FILE`", parseName)
	f.automation.add(flags)
	valueFlag(flags, &request.WaitPort, "wait-port", "also wait until `PORT` listens", api.ParsePortNumber)
}

func (a *app) create(ctx context.Context, client *api.Client, f newFlags) (api.Operation, error) {
	var file *specfile.File
	if f.policyFile != "" {
		network, read, err := readSpec[api.Network](ctx, a, f.policyFile)
		if err != nil {
			return api.Operation{}, err
		}
		f.request.NetworkPolicy, file = &network.NetworkPolicy, read
	}
	if err := f.applyAutomation(ctx, client); err != nil {
		return api.Operation{}, err
	}
	op, err := client.Create(ctx, f.request, "")
	return op, file.Locate(err)
}

func (f *newFlags) applyAutomation(ctx context.Context, client *api.Client) (err error) {
	if !f.automation.changesHooks() && !f.automation.changesSchedule() {
		return nil
	}
	var template api.Template
	if f.request.Template != "" {
		if template, err = client.Template(ctx, f.request.Template); err != nil {
			return err
		}
	}
	var hookErr error
	f.request.Hooks, hookErr = f.automation.hooks(template.Hooks)
	wanted := hookPoints(&f.request.Hooks)
	for i, point := range hookPoints(&template.Hooks) {
		if hookErr == nil && *point.hook != nil && *wanted[i].hook == nil {
			hookErr = usageErrorf("--%s: a new sandbox gets its template's hooks: remove one afterwards with rouse set", point.flag)
		}
	}
	f.request.SnapshotSchedule, err = f.automation.schedule(valueOr(template.SnapshotSchedule))
	return errors.Join(hookErr, err)
}

// valueOr reads a setting that may be left out.
func valueOr[T any](setting *T) T {
	if setting == nil {
		return *new(T)
	}
	return *setting
}

// printCreated prints a sandbox that new or a restore has made.
func (a *app) printCreated(verb string, sandbox api.Sandbox) error {
	defer a.noteNetwork(sandbox.NetworkNotices)
	defer a.noteExpiry(sandbox)
	if err := printResult(a, sandbox, "%s %s", verb, nameAndID(sandbox)); err != nil || a.json {
		return err
	}
	for _, port := range sandbox.Ports {
		if err := a.printf("  %s (%s)", port.URL, strings.Join(append([]string{portAccess(port)}, port.Options()...), ", ")); err != nil {
			return err
		}
	}
	return nil
}

// noteExpiry warns of an absolute TTL, which deletes data. Under --json it goes to stderr.
func (a *app) noteExpiry(sandbox api.Sandbox) {
	switch note := expiryNote(sandbox); {
	case note == "":
	case a.json:
		a.notef("%s", note)
	default:
		_ = a.printf("%s", note)
	}
}

func expiryNote(sandbox api.Sandbox) string {
	if sandbox.ExpiresAt.IsZero() {
		return ""
	}
	return fmt.Sprintf("%s will be removed, with its disk and snapshots, at %s", displayName(sandbox), moment(sandbox.ExpiresAt))
}

func nameAndID(sandbox api.Sandbox) string {
	if sandbox.Name == "" {
		return sandbox.ID
	}
	return fmt.Sprintf("%s (%s)", sandbox.Name, sandbox.ID)
}
