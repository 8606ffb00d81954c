package cli

import (
	"context"
	"errors"
	"reflect"
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/rouse-vm/rouse/api"
)

type setFlags struct {
	request    api.UpdateRequest
	automation automationFlags
	secrets    []string
	noSecrets  bool
}

func (a *app) setCommand() *cobra.Command {
	const fixed = "For another image use upgrade; for another size, restore a snapshot with --cpus and --memory."
	var f setFlags
	cmd := &cobra.Command{
		Use:   "set SB",
		Short: "Change the settings that you name, and leave the rest",
		Long:  "Change the settings that you name, and leave the rest.\n" + fixed,
		Example: `  rouse set web --idle-ttl 10m --ttl none
  rouse set web --label team=search --remove-label draft
  rouse set db --snapshot-every 1h --snapshot-keep 24 --before-park 'redis-cli save'`,
		Args: cobra.MatchAll(cobra.ExactArgs(1), func(*cobra.Command, []string) error {
			if reflect.ValueOf(f).IsZero() {
				return errors.New("nothing to change: give at least one flag")
			}
			return checkSecretNames(f.secrets)
		}),
		ValidArgsFunction: a.completeFirst(sandboxNames),
		RunE: a.withClient(func(ctx context.Context, client *api.Client, args []string) error {
			sandbox, err := f.update(ctx, client, args[0])
			if err != nil {
				return err
			}
			if f.request.TTL != nil {
				defer a.noteExpiry(sandbox)
			}
			if sandbox.SecretsStale {
				defer a.notef("Its secrets are stale: rouse wake %s --redeliver-secrets delivers the current ones.", displayName(sandbox))
			}
			return printResult(a, sandbox, "Updated %s", displayName(sandbox))
		}),
	}
	flags, request := cmd.Flags(), &f.request
	flags.SortFlags = false
	optionalFlag(flags, &request.Name, "name", `a new `+"`NAME`"+`, or "" for none`, asWritten)
	optionalFlag(flags, &request.IdleTTL, "idle-ttl", idleTTLUsage, api.ParseDuration)
	optionalFlag(flags, &request.TTL, "ttl", ttlUsage, api.ParseDuration)
	repeatedFlag(flags, &request.OpenPorts, "port", portUsage, api.ParsePort)
	pairsFlag(flags, &request.Labels, "label", "add or change the label `KEY=VALUE`")
	repeatedFlag(flags, &request.RemoveLabels, "remove-label", "remove the label `KEY`", parseName)
	repeatedFlag(flags, &f.secrets, "secret", "deliver the secret `NAME`, in place of the earlier list", parseName)
	flags.BoolVar(&f.noSecrets, "no-secrets", false, "deliver no secrets")
	f.automation.add(flags)
	cmd.MarkFlagsMutuallyExclusive("secret", "no-secrets")
	completeFlag(cmd, "secret", a.complete(secretNames))
	cmd.SetFlagErrorFunc(func(_ *cobra.Command, err error) error {
		if unknown, ok := errors.AsType[*pflag.NotExistError](err); ok && slices.Contains([]string{"image", "cpus", "memory"}, unknown.GetSpecifiedName()) {
			return usageErrorf("--%s is fixed at create. %s", unknown.GetSpecifiedName(), fixed)
		}
		return usageErrorf("%v", err)
	})
	return cmd
}

func (f *setFlags) update(ctx context.Context, client *api.Client, ref string) (api.Sandbox, error) {
	if f.noSecrets || len(f.secrets) > 0 {
		f.request.Secrets = new(append([]string{}, f.secrets...))
	}
	if f.automation.changesHooks() || f.automation.changesSchedule() {
		current, err := client.Get(ctx, ref)
		if err != nil {
			return current, err
		}
		hooks, err := f.automation.hooks(current.Hooks)
		if err != nil {
			return current, err
		}
		if f.automation.changesHooks() {
			f.request.Hooks = &hooks
		}
		if f.request.SnapshotSchedule, err = f.automation.schedule(current.SnapshotSchedule); err != nil {
			return current, err
		}
		ref = current.ID
	}
	return client.Update(ctx, ref, f.request)
}

func (a *app) renameCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "rename SB NAME",
		Short:             "Rename a sandbox",
		Long:              "Rename a sandbox. URLs with the old name stop working; those with its ID go on.",
		Args:              cobra.ExactArgs(2),
		ValidArgsFunction: a.completeFirst(sandboxNames),
		RunE: a.withClient(func(ctx context.Context, client *api.Client, args []string) error {
			if args[1] == "" {
				return usageErrorf(`name: is empty: to remove a name, use rouse set SB --name ""`)
			}
			sandbox, err := client.Update(ctx, args[0], api.UpdateRequest{Name: &args[1]})
			if err != nil {
				return err
			}
			return printResult(a, sandbox, "Renamed %s to %s", args[0], sandbox.Name)
		}),
	}
}
