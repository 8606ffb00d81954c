package spec

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/rouse-vm/rouse/api"
)

const (
	maxArgs       = 1024
	maxVariables  = 1024
	maxTextBytes  = 120 << 10 // of a command, and of all variables; Linux takes 128 KiB in one string
	maxLabels     = 64
	maxLabelValue = 256
	maxSecrets    = 32
	maxKeep       = 50

	// DefaultHookTimeout is for a hook that names none.
	DefaultHookTimeout = api.Duration(30 * time.Second)
	maxHookTimeout     = api.Duration(10 * time.Minute)
)

func checkCount(field string, count, limit int) error {
	if count > limit {
		return api.Invalid(field, "has %d entries; it may have 0 to %d", count, limit)
	}
	return nil
}

func checkBytes(field string, size int) error {
	if size > maxTextBytes {
		return api.Invalid(field, "has %s in all; it may have up to %s", api.Size(size), api.Size(maxTextBytes))
	}
	return nil
}

func item(field string, index int) string { return fmt.Sprintf("%s[%d]", field, index) }

func checkCommand(field string, args []string) error {
	if len(args) > 0 && args[0] == "" {
		return api.Invalid(item(field, 0), "is empty; it must name a program")
	}
	size := 0
	for i, arg := range args {
		if size += len(arg); strings.ContainsRune(arg, 0) {
			return api.Invalid(item(field, i), "has a NUL byte, which no argument can hold")
		}
	}
	return cmp.Or(checkCount(field, len(args), maxArgs), checkBytes(field, size))
}

func checkEnv(env api.Env) error {
	size := 0
	for _, name := range slices.Sorted(maps.Keys(env)) {
		size += len(name) + len(env[name])
		if name == "" || strings.ContainsFunc(name, func(r rune) bool { return r == '=' || unicode.IsSpace(r) || !unicode.IsPrint(r) }) {
			return api.Invalid("env", "%.80q is not a variable's name: it must be printable, with no space and no =", name)
		}
		if strings.ContainsRune(env[name], 0) {
			return api.Invalid("env."+name, "has a NUL byte, which no variable can hold")
		}
	}
	return cmp.Or(checkCount("env", len(env), maxVariables), checkBytes("env", size))
}

func checkLabels(labels api.Labels) error {
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		if !labelPattern.MatchString(key) {
			return api.Invalid("labels", "%.80q is not a valid key: use 1 to 128 letters, digits and . _ / -, with a letter or digit first", key)
		}
		if value := labels[key]; len(value) > maxLabelValue || strings.ContainsFunc(value, unicode.IsControl) {
			return api.Invalid("labels."+key, "must be 0 to %d bytes with no control characters", maxLabelValue)
		}
	}
	return checkCount("labels", len(labels), maxLabels)
}

func checkSecrets(names []string) error {
	for i, name := range names {
		if err := CheckSecretName(item("secrets", i), name); err != nil {
			return err
		}
	}
	return checkCount("secrets", len(names), maxSecrets)
}

func checkHooks(hooks api.Hooks) error {
	return cmp.Or(
		checkHook("hooks.on_boot", hooks.OnBoot),
		checkHook("hooks.on_wake", hooks.OnWake),
		checkHook("hooks.on_fork", hooks.OnFork),
		checkHook("hooks.before_park", hooks.BeforePark),
	)
}

func checkHook(field string, hook *api.Hook) error {
	switch {
	case hook == nil:
		return nil
	case len(hook.Command) == 0:
		return api.Invalid(field+".command", "is empty; give a program and its arguments")
	case hook.Timeout < 0 || hook.Timeout > maxHookTimeout:
		return api.Invalid(field+".timeout", "is %s; it must be up to %s, or left out for %s", hook.Timeout, maxHookTimeout, DefaultHookTimeout)
	}
	return checkCommand(field+".command", hook.Command)
}

func checkSchedule(schedule api.Schedule) error {
	switch {
	case schedule == api.Schedule{}:
		return nil
	case schedule.Every < minPeriod || schedule.Every > maxPeriod:
		return api.Invalid("snapshot_schedule.every", "is %s; it must be from %s to %s", schedule.Every, minPeriod, maxPeriod)
	case schedule.Keep < 1 || schedule.Keep > maxKeep:
		return api.Invalid("snapshot_schedule.keep", "is %d; it must be from 1 to %d", schedule.Keep, maxKeep)
	}
	return nil
}
