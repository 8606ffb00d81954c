package cli

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/pflag"

	"github.com/rouse-vm/rouse/api"
)

// parsedFlag is a flag whose value a function takes.
type parsedFlag func(text string) error

func (f parsedFlag) Set(text string) error { return f(text) }
func (parsedFlag) String() string          { return "" }
func (parsedFlag) Type() string            { return "VALUE" }

// valueFlag adds a flag that parse reads. The word of usage in backquotes names its value.
func valueFlag[T any](flags *pflag.FlagSet, into *T, name, usage string, parse func(string) (T, error)) {
	flags.Var(parsedFlag(func(text string) (err error) {
		if flags.Changed(name) {
			return errors.New("it takes one value, and is given more than once")
		}
		*into, err = parse(text)
		return err
	}), name, usage)
}

// optionalFlag is valueFlag where leaving the flag out differs from its zero value.
func optionalFlag[T any](flags *pflag.FlagSet, into **T, name, usage string, parse func(string) (T, error)) {
	valueFlag(flags, into, name, usage, func(text string) (*T, error) {
		value, err := parse(text)
		return &value, err
	})
}

// repeatedFlag adds a flag that may be given many times.
func repeatedFlag[T any](flags *pflag.FlagSet, into *[]T, name, usage string, parse func(string) (T, error)) {
	flags.Var(parsedFlag(func(text string) error {
		value, err := parse(text)
		*into = append(*into, value)
		return err
	}), name, usage+"; repeatable")
}

// pairsFlag adds a KEY=VALUE flag that may be given many times.
func pairsFlag[M ~map[string]string](flags *pflag.FlagSet, into *M, name, usage string) {
	flags.Var(parsedFlag(func(text string) error {
		key, value, ok := strings.Cut(text, "=")
		if !ok || key == "" {
			return errors.New("write KEY=VALUE")
		}
		if earlier, repeated := (*into)[key]; repeated && earlier != value {
			return fmt.Errorf("%s already has another value", key)
		}
		if *into == nil {
			*into = M{}
		}
		(*into)[key] = value
		return nil
	}), name, usage+"; repeatable")
}

// The API takes a zero or empty value for "left out". These parsers refuse one,
// so that an unset shell variable does not quietly select the default.

func parseName(text string) (string, error) {
	if text = strings.TrimSpace(text); text == "" {
		return "", errors.New("it is empty")
	}
	return text, nil
}

func parseCount(text string) (int, error) {
	count, err := strconv.Atoi(strings.TrimSpace(text))
	if err != nil || count < 1 {
		return 0, errors.New("write a whole number of at least 1")
	}
	return count, nil
}

func parseMemory(text string) (api.Size, error) {
	size, err := api.ParseSize(text)
	if err == nil && size == 0 {
		err = errors.New("write a multiple of 16MiB, at least 64MiB")
	}
	return size, err
}

func asWritten(text string) (string, error) { return text, nil }
