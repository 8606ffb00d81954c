package cli

import (
	"context"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/internal/snapfile"
	"github.com/rouse-vm/rouse/internal/tree"
)

// exported is what export prints under --json.
type exported struct {
	File string   `json:"file"`
	Size api.Size `json:"size"`
}

func (a *app) snapshotExportCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "export ID [FILE]",
		Short: "Write a snapshot to an archive, as a backup or for another installation",
		Long: `Write a snapshot's files, its image and its sandbox's settings to FILE, or to
standard output without one or with -. FILE appears only once it is whole. The
archive has no memory, no secret's value and no token, and is not encrypted.`,
		Example: `  rouse snapshot export sn5d1c0e6f2a9b7c34 db.rouse
  rouse snapshot export sn5d1c0e6f2a9b7c34 | ssh other rouse snapshot import - --trust`,
		Args:              cobra.RangeArgs(1, 2),
		ValidArgsFunction: completeFile(1),
		RunE: a.withClient(func(ctx context.Context, client *api.Client, args []string) error {
			toStdout := len(args) == 1 || args[1] == "-"
			if _, ok := terminal(a.stdout); ok && toStdout {
				return usageErrorf("the archive would go to a terminal: name a FILE, or pipe it")
			}
			archive, err := client.ExportSnapshot(ctx, args[0])
			if err != nil {
				return err
			}
			defer archive.Close()
			bar := a.progress("Exporting", -1)
			defer bar.Close()
			if toStdout {
				_, err := io.Copy(io.MultiWriter(a.stdout, bar), archive)
				return err
			}
			info, err := tree.WriteFile(args[1], io.TeeReader(archive, bar), tree.File{Perm: 0o600})
			if err != nil {
				return err
			}
			_ = bar.Close()
			result := exported{args[1], api.Size(info.Size())}
			return printResult(a, result, "Exported %s to %s: %s", args[0], result.File, result.Size)
		}),
	}
}

func (a *app) snapshotImportCommand() *cobra.Command {
	var request api.ImportRequest
	cmd := &cobra.Command{
		Use:   "import FILE",
		Short: "Create a new sandbox from an exported snapshot",
		Long: `Create a new sandbox from an archive that export wrote, or from standard input
with -. It boots cold, with the original's name and settings. Without --trust it
gets no secret and no network policy, and its ports are private.`,
		Example:           "  rouse snapshot import db.rouse --trust --name db-2",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: completeFile(0),
	}
	flags := cmd.Flags()
	valueFlag(flags, &request.Name, "name", "another `NAME` for the new sandbox", parseName)
	flags.BoolVar(&request.Trust, "trust", false, "give it the secrets, network policy and public ports that the archive asks for")
	valueFlag(flags, &request.CPUs, "cpus", "`N` vCPUs (default: the original's)", parseCount)
	valueFlag(flags, &request.Memory, "memory", "`SIZE` of memory (default: the original's)", parseMemory)
	flags.StringVar(&request.Runtime, "runtime", "", "run it on `microvm|gvisor`")
	valueFlag(flags, &request.Node, "node", "run on `NODE` (default: one with room)", parseName)
	return a.withLifecycle(cmd, lifecycle{
		start: func(ctx context.Context, client *api.Client, args []string) (op api.Operation, err error) {
			err = a.readArchive(args[0], "Importing", func(archive io.Reader) error {
				op, err = client.ImportSnapshot(ctx, archive, request)
				return err
			})
			if err == nil {
				a.noteWarnings(ctx, client, op.SandboxID)
			}
			return op, err
		},
		done: a.showSandbox(func(sandbox api.Sandbox, _ api.Operation) error { return a.printCreated("Imported as", sandbox) }),
	})
}

// noteWarnings prints a sandbox's warnings, if they can be read.
func (a *app) noteWarnings(ctx context.Context, client *api.Client, id string) {
	for event, err := range client.AllEvents(ctx, api.EventFilter{Sandbox: id}) {
		if err == nil && event.Kind == api.EventWarning {
			a.notef("Note: %s.", event.Message)
		}
	}
}

func (a *app) snapshotInspectCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "inspect FILE",
		Short: "Check an exported snapshot, and show what it holds",
		Long: `Check every byte of an archive, or of standard input with -, and show what it
holds. --json has all of its settings. It needs no server.`,
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: completeFile(0),
		RunE: func(_ *cobra.Command, args []string) error {
			var manifest snapfile.Manifest
			err := a.readArchive(args[0], "Checking", func(in io.Reader) error {
				archive, err := snapfile.Open(in)
				if err == nil {
					manifest = archive.Manifest
					_, err = io.Copy(io.Discard, archive.Image())
				}
				return err
			})
			if err != nil {
				return err
			}
			return printDetails(a, manifest, manifestRows(manifest))
		},
	}
}

func manifestRows(m snapfile.Manifest) details {
	var rows details
	rows.add("Snapshot", m.Snapshot)
	rows.add("Taken", moment(m.TakenAt))
	rows.add("Sandbox", m.Sandbox)
	rows.add("Image", m.Settings.Image+" ("+shortDigest(m.ImageDigest)+")")
	rows.add("Command", strings.Join(m.Settings.Command, " "))
	rows.add("CPUs", unlessZero(m.Settings.CPUs))
	rows.add("Memory", m.Settings.Memory.String())
	rows.add("Ports", each(m.Settings.Ports, api.Port.String)...)
	rows.add("Secrets", m.Settings.Secrets...)
	if policy := m.Settings.NetworkPolicy; policy != nil {
		rows.add("May reach", append(policy.AllowOut, policy.AllowOutDomains...)...)
		rows.add("Reached from", policy.AllowIn...)
	}
	return rows
}

// readArchive gives read a file, or standard input for -.
func (a *app) readArchive(path, doing string, read func(io.Reader) error) error {
	in, size := a.stdin, int64(-1)
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		defer file.Close()
		if info, err := file.Stat(); err == nil && info.Mode().IsRegular() {
			size = info.Size()
		}
		in = file
	} else if _, ok := terminal(a.stdin); ok {
		return usageErrorf("- reads an archive from standard input, which is a terminal")
	}
	bar := a.progress(doing, size)
	defer bar.Close()
	return read(io.TeeReader(in, bar))
}

// completeFile completes the argument at an index with the names of files.
func completeFile(index int) cobra.CompletionFunc {
	return func(_ *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
		if len(args) == index {
			return nil, cobra.ShellCompDirectiveDefault
		}
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
}
