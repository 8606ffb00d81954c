package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"golang.org/x/term"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/rouse-vm/rouse/api"
)

// maxSecretInput only stops a wrong file from being read whole. The server's limit is lower.
const maxSecretInput = api.MiB

func (a *app) secretCommand() *cobra.Command {
	remove := a.removeCommand("NAME", "Remove secrets", (*api.Client).RemoveSecret)
	remove.ValidArgsFunction = a.complete(secretNames)
	return group("secret", "Store secrets for delivery to sandboxes", a.secretSetCommand(), a.secretListCommand(), remove)
}

type secretFlags struct {
	file           string
	raw, redeliver bool
}

func (a *app) secretSetCommand() *cobra.Command {
	var f secretFlags
	cmd := &cobra.Command{
		Use:     "set NAME",
		Aliases: []string{"create"},
		Short:   "Create or change a secret",
		Long: `Create or change a secret. The value comes from a hidden prompt, from standard input
or from --from-file; never from the command line, which other users can read.

It must be text. A byte order mark is dropped, line ends become Unix ones, and a
value of one line loses its line end. --raw keeps every byte.`,
		Example: `  rouse secret set API_KEY
  pass show api-key | rouse secret set API_KEY --redeliver
  rouse secret set TLS_KEY --from-file key.pem`,
		// No message may repeat an argument: it is likely to be the value.
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 1 || strings.Contains(args[0], "=") {
				return errors.New("give only the secret's name: its value comes from a prompt, standard input or --from-file")
			}
			return nil
		},
		ValidArgsFunction: a.completeFirst(secretNames),
	}
	valueFlag(cmd.Flags(), &f.file, "from-file", "read the value from `FILE`", parseName)
	cmd.Flags().BoolVar(&f.raw, "raw", false, "store the input exactly as it is")
	cmd.Flags().BoolVar(&f.redeliver, "redeliver", false, "boot the sandboxes that hold an older value again, with the new one")
	noWait := noWaitFlag(cmd)
	completeFlag(cmd, "from-file", completeFiles)
	cmd.RunE = a.withClient(func(ctx context.Context, client *api.Client, args []string) error {
		value, err := a.secretValue(ctx, args[0], f)
		if err != nil {
			return err
		}
		change, err := client.PutSecret(ctx, args[0], api.SecretRequest{Value: value, Redeliver: f.redeliver})
		if err != nil {
			return err
		}
		var failure error
		if !*noWait {
			change.Operations, failure = a.awaitAll(ctx, client, change.Operations)
		}
		return errors.Join(a.printSecretChange(change), failure)
	})
	return cmd
}

func (a *app) awaitAll(ctx context.Context, client *api.Client, started []api.Operation) (ended []api.Operation, err error) {
	err = forAll(ctx, a, started, func(op api.Operation) error {
		op, err := a.await(ctx, client, op)
		ended = append(ended, op)
		if err != nil {
			return fmt.Errorf("%s: %w", op.SandboxID, err)
		}
		return nil
	})
	return ended, err
}

func (a *app) printSecretChange(change api.SecretChange) error {
	if err := printResult(a, change, "Saved secret %s, version %d", change.Secret.Name, change.Secret.Version); err != nil || a.json {
		return err
	}
	outcomes := map[string]string{}
	for _, op := range change.Operations {
		switch op.Status {
		case api.OperationSucceeded:
			outcomes[op.SandboxID] = "has the new value"
		case api.OperationRunning:
			outcomes[op.SandboxID] = "is getting the new value: rouse op wait " + op.ID
		}
	}
	for _, id := range change.Stale {
		if err := a.printf("  %s %s", id, cmp.Or(outcomes[id], "is stale: rouse wake "+id+" --redeliver-secrets")); err != nil {
			return err
		}
	}
	return nil
}

func (a *app) secretValue(ctx context.Context, name string, f secretFlags) (string, error) {
	if f.file != "" && f.file != "-" {
		file, err := os.Open(f.file)
		if err != nil {
			return "", api.Errorf(api.CodeInvalid, "%v", err)
		}
		defer file.Close()
		return readSecret(file, f.raw)
	}
	if fd, ok := terminal(a.stdin); ok {
		return a.promptSecret(fd, name, f.raw)
	}
	input := stdio{in: a.stdin}.input(ctx)
	defer input.Close()
	return readSecret(input, f.raw)
}

func readSecret(input io.Reader, raw bool) (string, error) {
	if !raw {
		input = transform.NewReader(input, unicode.BOMOverride(transform.Nop))
	}
	data, err := io.ReadAll(io.LimitReader(input, int64(maxSecretInput)+1))
	switch {
	case err != nil:
		return "", fmt.Errorf("reading the value: %w", err)
	case len(data) > int(maxSecretInput):
		return "", api.Invalid("value", "is over %s", maxSecretInput)
	case !utf8.Valid(data):
		// JSON would quietly replace the invalid bytes.
		return "", api.Invalid("value", "is not UTF-8 text: encode binary data, with base64 for example")
	case len(data) == 0:
		return "", errEmptySecret
	case raw:
		return string(data), nil
	default:
		return tidySecret(string(data))
	}
}

var errEmptySecret = api.Invalid("value", "is empty")

// tidySecret undoes what editors and echo add. A space may be part of a password,
// so one at either end of a line is for the user to decide.
func tidySecret(value string) (string, error) {
	value = strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(value)
	switch core := strings.TrimSpace(value); {
	case core == "":
		return "", errEmptySecret
	case strings.Contains(core, "\n"):
		return value, nil
	case core != strings.Trim(value, "\n"):
		return "", api.Invalid("value", "starts or ends with a space: remove it, or keep it with --raw")
	default:
		return core, nil
	}
}

// checkSecretNames refuses NAME=VALUE before it can reach the server or a message.
func checkSecretNames(names []string) error {
	if slices.ContainsFunc(names, func(name string) bool { return strings.Contains(name, "=") }) {
		return errors.New("--secret takes only a name: store the value first, with rouse secret set")
	}
	return nil
}

// promptSecret reads in raw mode, where Ctrl-C arrives as input and so cannot
// leave the terminal without its echo.
func (a *app) promptSecret(fd int, name string, raw bool) (string, error) {
	state, err := term.MakeRaw(fd)
	if err != nil {
		return "", err
	}
	defer term.Restore(fd, state) //nolint:errcheck // Nothing can be done for a terminal that is gone.
	prompt := term.NewTerminal(struct {
		io.Reader
		io.Writer
	}{a.stdin, a.stderr}, "")
	line, err := prompt.ReadPassword("Value of " + printable(name) + " (one line, hidden): ")
	if errors.Is(err, io.EOF) {
		fmt.Fprint(a.stderr, "\r\n")
		return "", exitStatus(exitInterrupted)
	}
	if err != nil {
		return "", err
	}
	return readSecret(strings.NewReader(line), raw)
}

func (a *app) secretListCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "list",
		Aliases: []string{"ls"},
		Short:   "List secrets; their values are never shown",
		Args:    cobra.NoArgs,
		RunE: a.withClient(func(ctx context.Context, client *api.Client, _ []string) error {
			secrets, err := client.Secrets(ctx)
			if err != nil {
				return err
			}
			return printList(a, secrets, []string{"NAME", "VERSION", "UPDATED"}, func(s api.Secret) []string {
				return []string{s.Name, strconv.Itoa(s.Version), ago(s.UpdatedAt)}
			})
		}),
	}
}
