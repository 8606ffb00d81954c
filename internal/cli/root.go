// Package cli is the rouse command. It starts for every call, so it imports
// nothing of the server.
package cli

import (
	"context"
	"io"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/internal/version"
)

// app is what every command shares. Results go to stdout; progress, notes and
// errors go to stderr.
type app struct {
	stdin          io.Reader
	stdout, stderr io.Writer
	// json is the --json flag.
	json bool
	// connected caches client.
	connected *api.Client
}

// commands lists every verb under its heading in the help.
func (a *app) commands() []commandGroup {
	return []commandGroup{
		{"Sandboxes", []*cobra.Command{
			a.newCommand(), a.listCommand(), a.getCommand(), a.setCommand(), a.renameCommand(), a.rmCommand(),
			a.parkCommand(), a.wakeCommand(), a.forkCommand(), a.snapshotCommand(), a.upgradeCommand(),
			a.portsCommand(), a.urlCommand(), a.networkCommand(), a.eventsCommand(), a.statsCommand(), a.opCommand(),
		}},
		{"Working inside a sandbox", []*cobra.Command{
			a.execCommand(), a.shellCommand(), a.logsCommand(), a.processCommand(), a.cpCommand(), a.fileCommand(),
			a.portForwardCommand(), a.sshCommand(), a.sshConfigCommand(), a.sshProxyCommand(), a.sshHostKeyCommand(),
		}},
		{"Workspace", []*cobra.Command{
			a.imageCommand(), a.templateCommand(), a.secretCommand(), a.tokenCommand(), a.policyCommand(), a.auditCommand(), a.capabilityCommand(), a.nodesCommand(), a.setupCommand(), a.doctorCommand(),
		}},
	}
}

type commandGroup struct {
	title    string
	commands []*cobra.Command
}

// Run runs one command line and returns its exit status.
func Run(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	a := &app{stdin: stdin, stdout: stdout, stderr: stderr}
	defer a.disconnect()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	root := a.rootCommand()
	root.SetArgs(append([]string{}, args...)) // Given nil, cobra reads os.Args.
	cmd, err := root.ExecuteContextC(ctx)
	return a.report(cmd, err)
}

func (a *app) rootCommand() *cobra.Command {
	root := group("rouse", "Run sandboxes that park when idle and wake on a request")
	root.Long = `Run sandboxes that park when idle and wake on a request.

SB stands for a sandbox's ID or name. rouse calls the server at ROUSE_API with
ROUSE_TOKEN; without them it finds the roused that runs as this user.
ROUSE_CA_FILE names the CAs to trust for an https server.`
	root.Version = version.String()
	root.SilenceErrors, root.SilenceUsage = true, true
	root.PersistentFlags().BoolVar(&a.json, "json", false, "print the API's objects as JSON")
	root.PersistentPreRun = cancelOnSignal
	root.SetIn(a.stdin)
	root.SetOut(a.stdout)
	root.SetErr(a.stderr)
	root.SetFlagErrorFunc(func(_ *cobra.Command, err error) error { return usageErrorf("%v", err) })
	root.CompletionOptions.SetDefaultShellCompDirective(cobra.ShellCompDirectiveNoFileComp)
	for _, g := range a.commands() {
		root.AddGroup(&cobra.Group{ID: g.title, Title: g.title + ":"})
		for _, cmd := range g.commands {
			cmd.GroupID = g.title
			root.AddCommand(cmd)
		}
	}
	markUsageErrors(root)
	return root
}

// cancelOnSignal lets a command clean up after a first signal. A second one
// ends the program.
func cancelOnSignal(cmd *cobra.Command, _ []string) {
	if isGuestCommand(cmd) {
		return
	}
	ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop)
	cmd.SetContext(ctx)
}

// habits are other tools' verbs. By spelling alone, the nearest to run would be rm.
var habits = map[string]string{
	"run": "new", "ps": "list", "status": "get", "inspect": "get", "stop": "park", "pause": "park", "start": "wake", "resume": "wake",
	"delete": "rm", "kill": "rm", "clone": "fork", "images": "image list", "pull": "image import", "version": "--version",
	"backup": "snapshot export", "export": "snapshot export", "restore": "snapshot restore",
}

// group returns a command that only holds others. Unlike cobra's default, it
// fails on a mistyped verb.
func group(use, short string, commands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{
		Use:                        use,
		Short:                      short,
		Args:                       cobra.ArbitraryArgs,
		SuggestionsMinimumDistance: 2,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return cmd.Help()
			}
			if ours, ok := habits[args[0]]; ok && !cmd.HasParent() {
				return usageErrorf("unknown command %q: did you mean %q?", args[0], ours)
			}
			if similar := cmd.SuggestionsFor(args[0]); len(similar) > 0 {
				return usageErrorf("unknown command %q: did you mean %q?", args[0], similar[0])
			}
			return usageErrorf("unknown command %q", args[0])
		},
	}
	cmd.AddCommand(commands...)
	return cmd
}
