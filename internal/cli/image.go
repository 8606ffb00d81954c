package cli

import (
	"cmp"
	"context"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/internal/imagesource"
)

func (a *app) imageCommand() *cobra.Command {
	return group("image", "Import, list and remove the images that sandboxes start from",
		a.imageImportCommand(), a.imageListCommand(), a.imageRemoveCommand())
}

func (a *app) imageImportCommand() *cobra.Command {
	var options imagesource.Options
	cmd := &cobra.Command{
		Use:   "import NAME SOURCE",
		Short: "Import an image from a registry, a tar or an OCI layout",
		Long: `Import an image for linux/amd64 under a name. SOURCE is one of:

  [HOST/]NAME:TAG, NAME@DIGEST   a registry, with the login from docker login
  a file                         a docker save tar or an OCI archive, compressed or not
  a folder                       an OCI layout
  -                              such a file on standard input

It is read here, with your files and credentials, and sent to the server. If NAME
exists it moves to the new image; sandboxes keep the one that they were made from.`,
		Example: `  rouse image import web nginx:1.27
  docker save app | rouse image import app -
  rouse image import db ./all.tar.gz --select postgres:17`,
		Args: cobra.ExactArgs(2),
		ValidArgsFunction: func(cmd *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
			if len(args) == 1 {
				return nil, cobra.ShellCompDirectiveDefault
			}
			return a.completeFirst(imageNames)(cmd, args, prefix)
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			options.Stdin = a.stdin
			image, err := a.importImage(cmd.Context(), args[0], args[1], options)
			if err != nil {
				return err
			}
			return printResult(a, image, "Imported %s: %s, %s", image.Name, shortDigest(image.Digest), image.Size)
		},
	}
	cmd.Flags().StringVar(&options.Select, "select", "", "the `IMAGE` to take from a tar or folder that holds several: its name, tag or ID")
	cmd.Flags().BoolVar(&options.PlainHTTP, "plain-http", false, "allow a registry without TLS, and send it your login unencrypted")
	return cmd
}

func (a *app) importImage(ctx context.Context, name, source string, options imagesource.Options) (api.Image, error) {
	if _, ok := terminal(a.stdin); ok && source == "-" {
		return api.Image{}, usageErrorf("source: - reads a tar from standard input, which is a terminal")
	}
	client, err := a.client()
	if err != nil {
		return api.Image{}, err
	}
	upload, err := imagesource.Open(ctx, source, options)
	if err != nil {
		return api.Image{}, err
	}
	defer upload.Close()
	if upload.Pulled != "" {
		images, err := client.Images(ctx)
		if err != nil {
			return api.Image{}, err
		}
		for _, image := range images {
			if image.Name == name && image.Digest == upload.Pulled {
				a.notef("The server has this image already")
				return image, nil
			}
		}
	}
	bar := a.progress("Importing "+name, upload.Size)
	defer bar.Close()
	image, err := client.ImportImage(ctx, name, io.TeeReader(upload, bar))
	return image, cmp.Or(upload.Err(), err)
}

func (a *app) imageListCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "list",
		Aliases: []string{"ls"},
		Short:   "List the images",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			client, err := a.client()
			if err != nil {
				return err
			}
			images, err := client.Images(cmd.Context())
			if err != nil {
				return err
			}
			return printList(a, images, []string{"NAME", "DIGEST", "SIZE", "IMPORTED", "COMMAND"}, func(image api.Image) []string {
				command := strings.Join(slices.Concat(image.Config.Entrypoint, image.Config.Cmd), " ")
				return []string{image.Name, shortDigest(image.Digest), image.Size.String(), ago(image.ImportedAt), command}
			})
		},
	}
}

func (a *app) imageRemoveCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "remove NAME",
		Aliases:           []string{"rm"},
		Short:             "Remove an image's name; its sandboxes and snapshots keep it",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: a.completeFirst(imageNames),
		RunE: func(cmd *cobra.Command, args []string) error {
			client, err := a.client()
			if err != nil {
				return err
			}
			if err := client.RemoveImage(cmd.Context(), args[0]); err != nil {
				return err
			}
			a.notef("Removed image %s", args[0])
			return nil
		},
	}
}

// shortDigest is the form that docker images shows as the image's ID.
func shortDigest(digest string) string {
	hex := strings.TrimPrefix(digest, "sha256:")
	return hex[:min(len(hex), 12)]
}
