package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/rouse-vm/rouse/api"
)

// defaultKeep is how many scheduled snapshots stay when only an interval is given.
const defaultKeep = 5

// hookPoint is a point of the lifecycle that can have a hook.
type hookPoint struct {
	flag, when string
	hook       **api.Hook
}

func hookPoints(hooks *api.Hooks) []hookPoint {
	return []hookPoint{
		{"on-boot", "when it boots", &hooks.OnBoot},
		{"on-wake", "when it wakes", &hooks.OnWake},
		{"on-fork", "in each child of a fork", &hooks.OnFork},
		{"before-park", "before it parks", &hooks.BeforePark},
	}
}

// automationFlags are the hook and snapshot-schedule flags of new and set. The API
// replaces each group whole, so they apply on top of what is there.
type automationFlags struct {
	scripts     [4]*string // in the order of hookPoints
	hookTimeout *api.Duration
	every       *api.Duration
	keep        int
}

func (f *automationFlags) add(flags *pflag.FlagSet) {
	for i, point := range hookPoints(&api.Hooks{}) {
		optionalFlag(flags, &f.scripts[i], point.flag, "a shell `COMMAND` to run "+point.when+", or none", parseName)
	}
	optionalFlag(flags, &f.hookTimeout, "hook-timeout", "the `DURATION` that the hooks given here, or else all hooks, may run (default 30s)", api.ParseDuration)
	optionalFlag(flags, &f.every, "snapshot-every", "snapshot the disk each `DURATION` while it runs, or none", api.ParseDuration)
	valueFlag(flags, &f.keep, "snapshot-keep", fmt.Sprintf("keep `N` scheduled snapshots (default %d)", defaultKeep), parseCount)
}

func (f *automationFlags) namesHooks() bool {
	return slices.ContainsFunc(f.scripts[:], func(script *string) bool { return script != nil })
}

func (f *automationFlags) changesHooks() bool { return f.namesHooks() || f.hookTimeout != nil }

func (f *automationFlags) changesSchedule() bool { return f.every != nil || f.keep != 0 }

// hooks returns current with the flags applied.
func (f *automationFlags) hooks(current api.Hooks) (api.Hooks, error) {
	if f.hookTimeout != nil && *f.hookTimeout == 0 {
		return current, usageErrorf("--hook-timeout: every hook has a time limit: write one like 30s")
	}
	for i, point := range hookPoints(&current) {
		var hook api.Hook
		if *point.hook != nil {
			hook = **point.hook
		}
		switch script := f.scripts[i]; {
		case script != nil && *script == "none":
			*point.hook = nil
			continue
		case script != nil:
			hook.Command = api.ShellCommand(*script)
		case f.namesHooks() || *point.hook == nil:
			continue
		}
		if f.hookTimeout != nil {
			hook.Timeout = *f.hookTimeout
		}
		*point.hook = &hook
	}
	if f.hookTimeout != nil && current == (api.Hooks{}) {
		return current, usageErrorf("--hook-timeout: there is no hook to apply it to")
	}
	return current, nil
}

// schedule returns current with the flags applied, or nil if they leave it alone.
func (f *automationFlags) schedule(current api.Schedule) (*api.Schedule, error) {
	if !f.changesSchedule() {
		return nil, nil
	}
	if f.every != nil {
		current.Every = *f.every
	}
	switch {
	case current.Every != 0:
		current.Keep = cmp.Or(f.keep, current.Keep, defaultKeep)
		return &current, nil
	case f.keep != 0:
		return nil, usageErrorf("--snapshot-keep needs an interval: add --snapshot-every")
	default:
		return &api.Schedule{}, nil
	}
}

// automationRows describes hooks and a schedule.
func automationRows(hooks api.Hooks, schedule api.Schedule) details {
	var rows details
	for _, point := range hookPoints(&hooks) {
		if hook := *point.hook; hook != nil {
			text := shellWords(hook.Command)
			if hook.Timeout != 0 {
				text += fmt.Sprintf(" (at most %s)", hook.Timeout)
			}
			rows.add("Hook "+strings.ReplaceAll(point.flag, "-", " "), text)
		}
	}
	if schedule.Every != 0 {
		rows.add("Snapshots", fmt.Sprintf("every %s, keeping %d", schedule.Every, schedule.Keep))
	}
	return rows
}
