package cli

import (
	"context"
	"io"
	"os"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/rouse-vm/rouse/api"
)

// programFlags describe something to run in a sandbox.
type programFlags struct {
	api.SessionRequest
	tty bool
}

// programCommand completes a command that takes SB and a program. Its flags may
// come before or after SB, and all from the program's name on is the program's.
func (a *app) programCommand(cmd *cobra.Command, f *programFlags, run func(ctx context.Context, client *api.Client, ref string) error) *cobra.Command {
	flags := cmd.Flags()
	flags.SetInterspersed(false)
	var long pflag.FlagSet
	pairsFlag(&long, &f.Env, "env", "set a variable, `KEY=VALUE`")
	valueFlag(&long, &f.User, "user", "run as `USER[:GROUP]`, and not as the image's user", parseName)
	valueFlag(&long, &f.WorkDir, "workdir", "run in `FOLDER`, and not in the image's", parseFolder)
	long.VisitAll(func(flag *pflag.Flag) {
		flag.Shorthand = flag.Name[:1]
		flags.AddFlag(flag)
	})
	valueFlag(flags, &f.Timeout, "timeout", "end it after `DURATION`, with exit code 124", api.ParseDuration)
	cmd.DisableFlagsInUseLine = true
	cmd.Args = cobra.MinimumNArgs(1)
	cmd.ValidArgsFunction = a.completeFirst(sandboxNames)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if cmd.ArgsLenAtDash() == 0 {
			return usageErrorf("name the sandbox before --")
		}
		if err := flags.Parse(args[1:]); err != nil {
			return usageErrorf("%v", err)
		}
		if flags.Changed("help") {
			return cmd.Help()
		}
		if f.Command = flags.Args(); len(f.Command) == 0 && !f.tty {
			return usageErrorf("give a command after --")
		}
		if f.tty {
			f.askForTerminal(a.window())
		}
		return a.withClient(func(ctx context.Context, client *api.Client, _ []string) error {
			return run(ctx, client, args[0])
		})(cmd, nil)
	}
	return cmd
}

func parseFolder(text string) (string, error) {
	_, err := parseName(text)
	return text, err
}

func (f *programFlags) askForTerminal(window api.Window) {
	f.Terminal = &window
	if _, set := f.Env["TERM"]; set || os.Getenv("TERM") == "" {
		return
	}
	if f.Env == nil {
		f.Env = api.Env{}
	}
	f.Env["TERM"] = portableTerminal(os.Getenv("TERM"))
}

func (a *app) execCommand() *cobra.Command {
	var f programFlags
	var noStdin bool
	cmd := guestCommand(&cobra.Command{
		Use:   "exec SB [flags] -- COMMAND...",
		Short: "Run a program in a sandbox",
		Long: `Run a program in a sandbox, with this command's input, output and signals.

The exit status is the program's: 128 plus the number of a signal that ended it,
124 after --timeout, 126 or 127 if it cannot be run, and 125 if rouse itself failed.`,
		Example: `  rouse exec web -- ls -l /srv
  rouse exec web --user nobody --timeout 30s -- sh -c 'id; env'
  rouse exec db -- psql < dump.sql`,
	})
	cmd.Flags().BoolVarP(&f.tty, "tty", "t", false, "run it on a terminal")
	cmd.Flags().BoolVarP(&noStdin, "no-stdin", "n", false, "leave this command's input unread")
	// For hands that are used to docker exec -it.
	cmd.Flags().BoolP("interactive", "i", true, "")
	_ = cmd.Flags().MarkHidden("interactive")
	return a.programCommand(cmd, &f, func(ctx context.Context, client *api.Client, ref string) error {
		input := a.sessionInput()
		if noStdin {
			input = nil
		}
		return a.exec(ctx, client, ref, f.SessionRequest, input)
	})
}

func (a *app) shellCommand() *cobra.Command {
	f := programFlags{tty: true}
	cmd := guestCommand(&cobra.Command{
		Use:   "shell SB [flags] [-- COMMAND...]",
		Short: "Open a shell in a sandbox",
		Long: `Open a shell in a sandbox, on a terminal that follows the size of this one.

It is the user's own shell, or else /bin/bash or /bin/sh. A COMMAND replaces it.`,
	})
	return a.programCommand(cmd, &f, func(ctx context.Context, client *api.Client, ref string) error {
		return a.exec(ctx, client, ref, f.SessionRequest, a.stdin)
	})
}

func (a *app) exec(ctx context.Context, client *api.Client, ref string, req api.SessionRequest, input io.Reader) error {
	req.Stdin = input != nil
	session, err := client.OpenSession(ctx, ref, req)
	if err != nil {
		return err
	}
	return a.join(ctx, session, joining{input: input, onTerminal: req.Terminal != nil, ownsProcess: true})
}
