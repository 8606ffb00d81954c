package cli

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"path"
	"strings"

	"github.com/spf13/cobra"

	"github.com/rouse-vm/rouse/api"
)

func (a *app) cpCommand() *cobra.Command {
	var asTar, parents bool
	cmd := &cobra.Command{
		Use:   "cp SRC DST",
		Short: "Copy a file or a folder to, from or between sandboxes",
		Long: `Copy a file or a folder to, from or between sandboxes.

SRC and DST are each SB:/path, a local path, or - for stdin or stdout. Write
./a:b for a local name with a colon.

If DST is a folder, the copy is made in it; otherwise DST is the copy. A SRC that
ends in /. stands for what the folder holds. A symbolic link is followed if it
is SRC itself, and else copied as a link.`,
		Example: `  rouse cp app.conf web:/etc/
  rouse cp web:/var/log ./logs
  rouse cp ./site/. web:/srv/www
  rouse cp web:/etc/hostname -
  git archive HEAD | rouse cp --tar - web:/src`,
		Args:              cobra.ExactArgs(2),
		ValidArgsFunction: cobra.FixedCompletions(nil, cobra.ShellCompDirectiveDefault),
		RunE: a.withClient(func(ctx context.Context, client *api.Client, args []string) error {
			from, to := a.placeOf(client, args[0], parents), a.placeOf(client, args[1], parents)
			switch {
			case from.path == "" || to.path == "":
				return usageErrorf("a path is empty: write SB:/path for one in a sandbox")
			case from.sandbox == "" && to.sandbox == "":
				return usageErrorf("SRC or DST must be in a sandbox, written SB:/path")
			case asTar && !from.isStdio() && !to.isStdio():
				return usageErrorf("--tar needs - as SRC or DST")
			}
			done, err := a.copy(ctx, from, to, asTar)
			if err != nil {
				return err
			}
			if done.Skipped > 0 {
				a.notef("Left out %d devices or FIFOs.", done.Skipped)
			}
			if a.json && !to.isStdio() {
				return printJSON(a, done)
			}
			return nil
		}),
	}
	cmd.Flags().BoolVar(&asTar, "tar", false, "- is a tar of what a folder holds")
	cmd.Flags().BoolVarP(&parents, "parents", "p", false, "make the folders above DST if they are missing")
	return cmd
}

// copy follows the rules of cp -rH.
func (a *app) copy(ctx context.Context, from, to place, asTar bool) (api.Unpacked, error) {
	source, err := from.stat(ctx, from.path)
	switch {
	case err != nil:
		return api.Unpacked{}, err
	case from.isStdio():
		source.isDir = asTar
	case asTar && !source.isDir:
		return api.Unpacked{}, api.Errorf(api.CodeInvalid, "%s is not a folder, which --tar needs", from)
	case source.isDir && to.isStdio() && !asTar:
		return api.Unpacked{}, api.Errorf(api.CodeInvalid, "%s is a folder: add --tar to write it as a tar", from)
	}
	if to, err = destination(ctx, from, to, source.isDir); err != nil {
		return api.Unpacked{}, err
	}
	if source.isDir && from.sandbox == to.sandbox && strings.HasPrefix(path.Clean(to.path)+"/", strings.TrimSuffix(path.Clean(from.path), "/")+"/") {
		return api.Unpacked{}, api.Errorf(api.CodeInvalid, "%s cannot be copied into itself", from)
	}

	content, err := from.open(ctx, from.path, source.isDir)
	if err != nil {
		return api.Unpacked{}, err
	}
	defer content.Close()
	if _, onScreen := terminal(a.stdout); !onScreen || !to.isStdio() {
		bar := a.progress(from.String(), source.size)
		defer bar.Close()
		content = io.NopCloser(io.TeeReader(content, bar))
	}
	if source.isDir {
		return to.writeTree(ctx, to.path, content, to.derived)
	}
	size, err := to.writeFile(ctx, to.path, content, source, to.derived)
	return api.Unpacked{Entries: 1, Bytes: size}, err
}

// destination returns the place that becomes the copy.
func destination(ctx context.Context, from, to place, isDir bool) (place, error) {
	if to.isStdio() {
		return to, nil
	}
	name := path.Base(from.path)
	unnamed := from.isStdio() || name == "." || name == ".." || name == "/"
	there, err := to.stat(ctx, to.path)
	if errors.Is(err, fs.ErrNotExist) {
		if isDir || !strings.HasSuffix(to.path, "/") {
			return to, nil
		}
		if !to.parents {
			return to, api.Errorf(api.CodeNotFound, "the folder %s does not exist: add --parents to make it", to)
		}
		there, err = entry{isDir: true}, nil
	}
	switch {
	case err != nil:
		return to, err
	case isDir && !there.isDir:
		return to, api.Errorf(api.CodeInvalid, "%s is not a folder, so a folder cannot be copied to it", to)
	case !isDir && there.isDir && unnamed:
		return to, api.Errorf(api.CodeInvalid, "%s is a folder: name the file to write, or add --tar to unpack a tar", to)
	case there.isDir && !unnamed:
		to.path, to.derived = strings.TrimSuffix(to.path, "/")+"/"+name, true
	}
	return to, nil
}
