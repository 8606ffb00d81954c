package cli

import (
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/rouse-vm/rouse/api"
)

func TestHookAndScheduleFlagsChangeOnlyWhatTheyName(t *testing.T) {
	const second, hour = api.Duration(time.Second), api.Duration(time.Hour)
	hook := func(script string, timeout api.Duration) *api.Hook {
		return &api.Hook{Command: api.ShellCommand(script), Timeout: timeout}
	}
	current := api.Hooks{OnBoot: hook("boot", second)}
	for line, want := range map[string]api.Settings{
		"--on-wake wake":                   {Hooks: api.Hooks{OnBoot: hook("boot", second), OnWake: hook("wake", 0)}},
		"--on-boot other":                  {Hooks: api.Hooks{OnBoot: hook("other", second)}},
		"--on-boot none":                   {},
		"--hook-timeout 1h":                {Hooks: api.Hooks{OnBoot: hook("boot", hour)}},
		"--on-fork fork --hook-timeout 1h": {Hooks: api.Hooks{OnBoot: hook("boot", second), OnFork: hook("fork", hour)}},
		"--snapshot-keep 9":                {Hooks: current, SnapshotSchedule: &api.Schedule{Every: hour, Keep: 9}},
		"--snapshot-every 1s":              {Hooks: current, SnapshotSchedule: &api.Schedule{Every: second, Keep: 2}},
		"--snapshot-every none":            {Hooks: current, SnapshotSchedule: &api.Schedule{}},
	} {
		var f automationFlags
		var flags pflag.FlagSet
		f.add(&flags)
		if err := flags.Parse(strings.Fields(line)); err != nil {
			t.Fatal(err)
		}
		hooks, hookErr := f.hooks(current)
		schedule, err := f.schedule(api.Schedule{Every: hour, Keep: 2})
		if diff := cmp.Diff(want, api.Settings{Hooks: hooks, SnapshotSchedule: schedule}); hookErr != nil || err != nil || diff != "" {
			t.Errorf("%s: %v, %v\n%s", line, hookErr, err, diff)
		}
	}
}

// The API reads a zero as "left out", so a flag that is accepted must leave a mark.
func FuzzAnAcceptedFlagIsNeverDropped(f *testing.F) {
	var names []string
	probe := &cobra.Command{}
	new(newFlags).add(probe)
	probe.Flags().VisitAll(func(flag *pflag.Flag) { names = append(names, flag.Name) })
	for i := range names {
		for _, value := range []string{"", " ", "0", "none", "80", "a=b,c"} {
			f.Add(uint8(i), value)
		}
	}
	f.Fuzz(func(t *testing.T, which uint8, value string) {
		var parsed newFlags
		cmd, name := &cobra.Command{}, names[int(which)%len(names)]
		parsed.add(cmd)
		if cmd.Flags().Set(name, value) == nil && cmp.Equal(parsed, newFlags{}, cmp.AllowUnexported(newFlags{}, automationFlags{})) {
			t.Errorf("--%s %q was dropped", name, value)
		}
	})
}
