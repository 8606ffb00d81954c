package cli

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/rouse-vm/rouse/internal/assets"
	"github.com/rouse-vm/rouse/scripts"
)

func (a *app) setupCommand() *cobra.Command {
	var gvisor bool
	var gvisorUser string
	cmd := &cobra.Command{
		Use:   "setup",
		Short: "Install what roused needs on this machine, if it is missing",
		Long: `Install QEMU, Redis and e2fsprogs from Debian, with sudo if one is missing, and unpack
a kernel and BusyBox for the guests into this user's cache. Run it as the user who
will run roused. ROUSE_CACHE moves the cache.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if gvisorUser != "" {
				return a.runScripts(cmd.Context(), [][]string{{"setup-gvisor.sh", gvisorUser}})
			}
			steps := [][]string{{"setup.sh"}}
			if gvisor {
				steps = [][]string{{"setup.sh", "gcc=gcc"}, {"gvisor.sh"}}
			}
			if err := a.runScripts(cmd.Context(), steps); err != nil {
				return err
			}
			a.notef("All that roused needs is there, with the guests' files in %s.", assets.Dir())
			return nil
		},
	}
	cmd.Flags().BoolVar(&gvisor, "gvisor", false, "also build gVisor's runsc, which needs Go")
	valueFlag(cmd.Flags(), &gvisorUser, "gvisor-user", "as root: only give `USER` the IDs, FUSE and cgroups that gVisor needs", asWritten)
	cmd.MarkFlagsMutuallyExclusive("gvisor", "gvisor-user")
	return cmd
}

// runScripts runs set-up scripts, each given with its arguments. They call each other, so all are written out.
func (a *app) runScripts(ctx context.Context, steps [][]string) error {
	dir, err := os.MkdirTemp("", "rouse-setup-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	names, _ := fs.Glob(scripts.Setup, "*")
	for _, name := range names {
		text, _ := scripts.Setup.ReadFile(name)
		if err := os.WriteFile(filepath.Join(dir, name), text, 0o700); err != nil {
			return err
		}
	}
	for _, step := range steps {
		script := exec.CommandContext(ctx, "bash", append([]string{filepath.Join(dir, step[0])}, step[1:]...)...)
		script.Stdin, script.Stdout, script.Stderr = a.stdin, a.stderr, a.stderr
		// A script that is killed leaves its downloads behind.
		script.Cancel = func() error { return script.Process.Signal(syscall.SIGTERM) }
		err := script.Run()
		if _, exited := errors.AsType[*exec.ExitError](err); exited {
			return exitStatus(exitFailure) // it has said why
		} else if err != nil {
			return err
		}
	}
	return nil
}
