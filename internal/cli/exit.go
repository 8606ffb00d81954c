package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/rouse-vm/rouse/api"
)

// The exit statuses.
const (
	exitFailure = 1
	exitUsage   = 2
	// exitNotRun replaces both for a guest command, whose own status could be 1 or 2.
	exitNotRun      = 125
	exitInterrupted = 130
)

// exitStatus is an error that ends rouse with that status and prints nothing.
type exitStatus int

func (s exitStatus) Error() string { return fmt.Sprintf("exit status %d", int(s)) }

// usageError is a mistake in the command line.
type usageError struct{ error }

func usageErrorf(format string, args ...any) error {
	return usageError{api.Errorf(api.CodeInvalid, format, args...)}
}

const guestAnnotation = "guest-command"

// guestCommand marks a command that stands in for a program in a sandbox: its
// own failures exit with 125, and it handles signals itself.
func guestCommand(cmd *cobra.Command) *cobra.Command {
	cmd.Annotations = map[string]string{guestAnnotation: "true"}
	return cmd
}

func isGuestCommand(cmd *cobra.Command) bool { return cmd.Annotations[guestAnnotation] != "" }

// markUsageErrors makes the argument checks of cmd and all below it fail with the usage line.
func markUsageErrors(cmd *cobra.Command) {
	if check := cmd.Args; check != nil {
		cmd.Args = func(cmd *cobra.Command, args []string) error {
			err := check(cmd, args)
			if err == nil {
				err = cmd.ValidateFlagGroups()
			}
			if _, marked := errors.AsType[usageError](err); err == nil || marked {
				return err
			}
			return usageErrorf("%v", err)
		}
	}
	for _, child := range cmd.Commands() {
		markUsageErrors(child)
	}
}

// report prints how cmd ended and returns the exit status.
func (a *app) report(cmd *cobra.Command, err error) int {
	if err == nil {
		return 0
	}
	if status, ok := errors.AsType[exitStatus](err); ok {
		return int(status)
	}
	if ctx := cmd.Context(); ctx != nil && errors.Is(ctx.Err(), context.Canceled) {
		return exitInterrupted
	}
	a.printError(err)
	status := exitFailure
	if _, ok := errors.AsType[usageError](err); ok {
		a.notef("Usage: %s", cmd.UseLine())
		a.notef("See '%s --help'.", cmd.CommandPath())
		status = exitUsage
	}
	if isGuestCommand(cmd) {
		return exitNotRun
	}
	return status
}

func (a *app) printError(err error) {
	fmt.Fprintf(a.stderr, "rouse: %s\n", printableLines(err.Error(), "  "))
}
