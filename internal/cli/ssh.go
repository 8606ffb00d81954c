package cli

import (
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/internal/splice"
)

func (a *app) sshCommand() *cobra.Command {
	cmd := guestCommand(&cobra.Command{
		Use:   "ssh [USER@]SB [SSH-FLAGS...] [-- COMMAND...]",
		Short: "Run OpenSSH's ssh against a sandbox",
		Long: `Run OpenSSH's ssh against a sandbox. The image needs no sshd and you need no key.

All that follows SB goes to ssh, whose exit status this has. USER is by default
the user of the sandbox's own command. For scp, sftp and editors, see ssh-config.`,
		Example: `  rouse ssh web
  rouse ssh nobody@web -- id
  rouse ssh db -N -L 5432:localhost:5432`,
		DisableFlagsInUseLine: true,
		Args:                  cobra.MinimumNArgs(1),
		ValidArgsFunction:     a.completeFirst(sandboxNames),
		RunE:                  a.withClient(a.ssh),
	})
	cmd.Flags().SetInterspersed(false)
	return cmd
}

func (a *app) ssh(ctx context.Context, client *api.Client, args []string) error {
	program, err := exec.LookPath("ssh")
	if err != nil {
		return errors.New("OpenSSH's ssh is not installed; `rouse shell` does without it")
	}
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	at := strings.LastIndexByte(args[0], '@')
	target, err := client.SSHTarget(ctx, args[0][at+1:])
	if err != nil {
		return err
	}
	config, err := sshConfigFor(target)
	if err != nil {
		return err
	}
	// A file, because ssh would let options on its command line override the user's own flags.
	file, err := os.CreateTemp("", "rouse-ssh-")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	_, err = io.WriteString(file, config)
	if err := errors.Join(err, file.Close()); err != nil {
		return err
	}
	line := []string{"-F", file.Name()}
	if at > 0 {
		line = append(line, "-l", args[0][:at])
	}
	ssh := exec.CommandContext(ctx, program, append(append(line, sshHost(target)), args[1:]...)...)
	ssh.Stdin, ssh.Stdout, ssh.Stderr = a.stdin, a.stdout, a.stderr
	ssh.Cancel = func() error { return ssh.Process.Signal(syscall.SIGTERM) }
	err = ssh.Run()
	if ssh.ProcessState == nil {
		return err
	}
	if status := ssh.ProcessState.Sys().(syscall.WaitStatus); status.Signaled() {
		return exitStatus(128 + int(status.Signal()))
	}
	return exitStatus(ssh.ProcessState.ExitCode())
}

func (a *app) sshConfigCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "ssh-config [SB]",
		Short: "Print what ssh, scp, sftp and editors need to reach sandboxes",
		Long: `Print an ssh_config entry, with which OpenSSH reaches sandbox SB as SB.rouse.

With SB, the entry is pinned to that sandbox's ID and host key. Without, it serves
every sandbox, and gets each host key from the API. It holds no token: ssh passes
ROUSE_API and ROUSE_TOKEN on from its own environment.`,
		Example: `  rouse ssh-config >> ~/.ssh/config
  scp notes.txt web.rouse:
  code --remote ssh-remote+web.rouse /srv`,
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: a.completeFirst(sandboxNames),
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return a.printSSHConfig(sshConfigForAll())
			}
			return a.withClient(func(ctx context.Context, client *api.Client, _ []string) error {
				target, err := client.SSHTarget(ctx, args[0])
				if err != nil {
					return err
				}
				if a.json {
					return printJSON(a, target)
				}
				return a.printSSHConfig(sshConfigFor(target))
			})(cmd, args)
		},
	}
}

func (a *app) printSSHConfig(config string, err error) error {
	if err == nil {
		_, err = io.WriteString(a.stdout, config)
	}
	return err
}

// sshProxyCommand is what an ssh_config entry runs.
func (a *app) sshProxyCommand() *cobra.Command {
	return guestCommand(&cobra.Command{
		Use:    "ssh-proxy SB",
		Short:  "Join the standard input and output to a sandbox's SSH server",
		Hidden: true,
		Args:   cobra.ExactArgs(1),
		RunE: a.withClient(func(ctx context.Context, client *api.Client, args []string) error {
			tunnel, err := client.DialSSH(ctx, strings.TrimSuffix(args[0], sshSuffix))
			if err != nil {
				return err
			}
			return splice.Join(ctx, standardStreams{a.stdin, a.stdout}, tunnel)
		}),
	})
}

// sshHostKeyCommand is an ssh_config entry's KnownHostsCommand.
func (a *app) sshHostKeyCommand() *cobra.Command {
	return &cobra.Command{
		Use:    "ssh-host-key SB [KEY]",
		Short:  "Print a known_hosts line with KEY, or else with the sandbox's host key",
		Hidden: true,
		Args:   cobra.RangeArgs(1, 2),
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 2 {
				return a.printf("* %s", args[1])
			}
			return a.withClient(func(ctx context.Context, client *api.Client, _ []string) error {
				target, err := client.SSHTarget(ctx, strings.TrimSuffix(args[0], sshSuffix))
				if err != nil {
					return err
				}
				return a.printf("* %s", target.SSHHostKey)
			})(cmd, args)
		},
	}
}

// standardStreams is the standard input and output as a connection. Both end with the program.
type standardStreams struct {
	io.Reader
	io.Writer
}

func (standardStreams) Close() error      { return nil }
func (standardStreams) CloseWrite() error { return nil }
