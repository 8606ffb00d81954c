package cli

import (
	"context"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/rouse-vm/rouse/api"
)

func (a *app) processCommand() *cobra.Command {
	return group("process", "Run and manage background processes in a sandbox",
		a.processStartCommand(), a.processListCommand(),
		a.withLogs(a.processVerb("logs", "Print a process's output, without a wake")),
		a.processAttachCommand(), a.processWaitCommand(), a.processKillCommand())
}

// processVerb returns a command that takes a sandbox and one of its processes.
func (a *app) processVerb(name, short string) *cobra.Command {
	return &cobra.Command{
		Use:   name + " SB ID",
		Short: short,
		Args:  cobra.ExactArgs(2),
		ValidArgsFunction: func(cmd *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
			if len(args) != 1 {
				return a.completeFirst(sandboxNames)(cmd, args, prefix)
			}
			return a.complete(func(ctx context.Context, client *api.Client) ([]string, error) {
				processes, err := client.Processes(ctx, args[0])
				return each(processes, func(p api.Process) string { return p.ID }), err
			})(cmd, args, prefix)
		},
	}
}

func (a *app) processStartCommand() *cobra.Command {
	var f programFlags
	var keepAwake bool
	cmd := &cobra.Command{
		Use:   "start SB [flags] -- COMMAND...",
		Short: "Start a background process, and print its ID",
		Long: `Start a background process, and print its ID.

It is parked and woken with its sandbox, and its output and exit code are kept.`,
		Example: `  id=$(rouse process start ci --keep-awake -- make test)
  rouse process logs ci $id --follow
  rouse process wait ci $id`,
	}
	cmd.Flags().BoolVar(&keepAwake, "keep-awake", false, "hold off the idle park until it ends")
	cmd.Flags().BoolVarP(&f.Stdin, "stdin", "i", false, "keep its input open for attach")
	cmd.Flags().BoolVarP(&f.tty, "tty", "t", false, "run it on a terminal")
	return a.programCommand(cmd, &f, func(ctx context.Context, client *api.Client, ref string) error {
		process, err := client.StartProcess(ctx, ref, api.ProcessRequest{SessionRequest: f.SessionRequest, KeepAwake: keepAwake})
		if err != nil {
			return err
		}
		return printResult(a, process, "%s", process.ID)
	})
}

func (a *app) processListCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "list SB",
		Aliases:           []string{"ls"},
		Short:             "List the main command and the background processes, without a wake",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: a.completeFirst(sandboxNames),
		RunE: a.withClient(func(ctx context.Context, client *api.Client, args []string) error {
			processes, err := client.Processes(ctx, args[0])
			if err != nil {
				return err
			}
			header := []string{"ID", "STATUS", "EXIT", "PID", "RESTARTS", "KEEP-AWAKE", "STARTED", "COMMAND"}
			return printList(a, processes, header, func(p api.Process) []string {
				var exit string
				if p.ExitCode != nil {
					exit = strconv.Itoa(*p.ExitCode)
				}
				return []string{
					p.ID, string(p.Status), exit, unlessZero(p.PID), unlessZero(p.Restarts),
					yesNo(p.KeepAwake), ago(p.StartedAt), shellWords(p.Command),
				}
			})
		}),
	}
}

func (a *app) processAttachCommand() *cobra.Command {
	cmd := guestCommand(a.processVerb("attach", "Join a process's input and output"))
	cmd.Long = `Join a process's input and output, and exit with its code when it ends.

Ctrl-C leaves it running. If it has a terminal it gets that key, and Ctrl-] leaves.`
	cmd.RunE = a.withClient(func(ctx context.Context, client *api.Client, args []string) error {
		process, err := client.Process(ctx, args[0], args[1])
		if err != nil {
			return err
		}
		how := joining{onTerminal: process.Terminal}
		if process.Stdin || process.Terminal {
			how.input = a.sessionInput()
		}
		session, err := client.Attach(ctx, args[0], args[1])
		if err != nil {
			return err
		}
		return a.join(ctx, session, how)
	})
	return cmd
}

func (a *app) processWaitCommand() *cobra.Command {
	cmd := guestCommand(a.processVerb("wait", "Wait until a process ends, and exit with its code"))
	cmd.RunE = a.withClient(func(ctx context.Context, client *api.Client, args []string) error {
		process, err := client.WaitProcess(ctx, args[0], args[1])
		if err == nil && a.json {
			err = printJSON(a, process)
		}
		if err != nil {
			return err
		}
		exit, err := process.Exit()
		if err != nil {
			return err
		}
		return a.exitAs(exit)
	})
	return cmd
}

func (a *app) processKillCommand() *cobra.Command {
	var req api.SignalRequest
	cmd := a.processVerb("kill", "Signal a process and the rest of its group")
	cmd.Flags().StringVarP(&req.Signal, "signal", "s", "TERM", "send `SIGNAL`, a name or a number")
	completeFlag(cmd, "signal", completeWords("TERM", "KILL", "INT", "HUP", "QUIT", "USR1", "USR2", "STOP", "CONT"))
	cmd.RunE = a.withClient(func(ctx context.Context, client *api.Client, args []string) error {
		process, err := client.SignalProcess(ctx, args[0], args[1], req)
		switch {
		case err != nil:
			return err
		case process.Status.Ended():
			return printResult(a, process, "%s has ended.", process.ID)
		default:
			return printResult(a, process, "Sent %s to %s.", req.Signal, process.ID)
		}
	})
	return cmd
}
