package cli

import (
	"context"
	"fmt"
	"io"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/rouse-vm/rouse/api"
)

// maxListed bounds a listing that a sandbox could make endless.
const maxListed = 1_000_000

func (a *app) fileCommand() *cobra.Command {
	return group("file", "Read, write, list and remove files in a sandbox",
		a.fileListCommand(), a.fileStatCommand(), a.fileReadCommand(), a.fileWriteCommand(), a.fileMkdirCommand(), a.fileRemoveCommand())
}

// fileVerb returns a command that takes one file, as SB:/path or as SB /path.
func (a *app) fileVerb(name, short string, run func(ctx context.Context, client *api.Client, ref, path string) error) *cobra.Command {
	return &cobra.Command{
		Use:               name + " SB:/PATH",
		Short:             short,
		Args:              cobra.RangeArgs(1, 2),
		ValidArgsFunction: a.completeFirst(sandboxNames),
		RunE: a.withClient(func(ctx context.Context, client *api.Client, args []string) error {
			ref, path, joined := splitSandboxPath(args[0])
			switch {
			case joined && len(args) == 1:
				return run(ctx, client, ref, path)
			case !joined && len(args) == 2:
				return run(ctx, client, args[0], args[1])
			default:
				return usageErrorf("name one file, as SB:/path")
			}
		}),
	}
}

func (a *app) fileListCommand() *cobra.Command {
	cmd := a.fileVerb("list", "List a folder", func(ctx context.Context, client *api.Client, ref, path string) error {
		var files []api.FileInfo
		for file, err := range client.AllFiles(ctx, ref, path) {
			if err != nil {
				return err
			}
			if len(files) == maxListed {
				return api.Errorf(api.CodeTooLarge, "%s has more than %d entries", path, maxListed)
			}
			files = append(files, file)
		}
		return printList(a, files, []string{"TYPE", "MODE", "OWNER", "SIZE", "MODIFIED", "NAME"}, func(file api.FileInfo) []string {
			name := file.Name
			if file.Type == api.FileSymlink {
				name += " -> " + file.Target
			}
			return []string{string(file.Type), file.Mode.String(), fileOwner(file), strconv.FormatInt(int64(file.Size), 10), fileTime(file), name}
		})
	})
	cmd.Aliases = []string{"ls"}
	return cmd
}

func fileOwner(file api.FileInfo) string { return fmt.Sprintf("%d:%d", file.UID, file.GID) }

func fileTime(file api.FileInfo) string { return file.ModifiedAt.Local().Format(time.RFC3339) }

func (a *app) fileStatCommand() *cobra.Command {
	var follow bool
	cmd := a.fileVerb("stat", "Describe a file", func(ctx context.Context, client *api.Client, ref, path string) error {
		file, err := client.StatFile(ctx, ref, path, follow)
		if err != nil {
			return err
		}
		if a.json {
			return printJSON(a, file)
		}
		rows := [][]string{
			{"Name", file.Name}, {"Type", string(file.Type)}, {"Size", strconv.FormatInt(int64(file.Size), 10)},
			{"Mode", file.Mode.String()}, {"Owner", fileOwner(file)}, {"Modified", fileTime(file)},
		}
		if file.Type == api.FileSymlink {
			rows = append(rows, []string{"Target", file.Target})
		}
		return a.printTable(rows)
	})
	cmd.Flags().BoolVarP(&follow, "follow", "L", false, "describe what a symbolic link leads to")
	return cmd
}

func (a *app) fileReadCommand() *cobra.Command {
	return a.fileVerb("read", "Write a file to stdout", func(ctx context.Context, client *api.Client, ref, path string) error {
		content, err := client.ReadFile(ctx, ref, path)
		if err != nil {
			return err
		}
		defer content.Close()
		_, err = io.Copy(a.stdout, content)
		return err
	})
}

func (a *app) fileWriteCommand() *cobra.Command {
	var options api.WriteOptions
	cmd := a.fileVerb("write", "Replace or create a file from stdin", func(ctx context.Context, client *api.Client, ref, path string) error {
		content := stdio{in: a.stdin}.input(ctx)
		defer content.Close()
		file, err := client.WriteFile(ctx, ref, path, content, options)
		if err != nil {
			return err
		}
		return printResult(a, file, "Wrote %d bytes to %s:%s.", int64(file.Size), ref, path)
	})
	options.Mode = modeFlag(cmd, 0o644, "a new file's permissions, in `OCTAL`")
	cmd.Flags().BoolVarP(&options.Parents, "parents", "p", false, "make the folders above if they are missing")
	return cmd
}

func (a *app) fileMkdirCommand() *cobra.Command {
	var options api.MkdirOptions
	cmd := a.fileVerb("mkdir", "Make a folder", func(ctx context.Context, client *api.Client, ref, path string) error {
		folder, err := client.Mkdir(ctx, ref, path, options)
		if err != nil {
			return err
		}
		return printResult(a, folder, "Made %s:%s.", ref, path)
	})
	options.Mode = modeFlag(cmd, 0o755, "its permissions, in `OCTAL`")
	cmd.Flags().BoolVarP(&options.Parents, "parents", "p", false, "also make the folders above, and accept a folder that is there")
	return cmd
}

func modeFlag(cmd *cobra.Command, byDefault api.FileMode, usage string) *api.FileMode {
	mode := new(api.FileMode)
	cmd.Flags().TextVar(mode, "mode", byDefault, usage)
	return mode
}

func (a *app) fileRemoveCommand() *cobra.Command {
	var recursive bool
	cmd := a.fileVerb("remove", "Remove a file or a folder", func(ctx context.Context, client *api.Client, ref, path string) error {
		if err := client.RemoveFile(ctx, ref, path, recursive); err != nil || a.json {
			return err
		}
		return a.printf("Removed %s:%s.", ref, path)
	})
	cmd.Aliases = []string{"rm"}
	cmd.Flags().BoolVarP(&recursive, "recursive", "r", false, "remove a folder with all that it holds")
	return cmd
}
