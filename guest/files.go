package guest

import (
	"context"
	"errors"
	"io"

	"github.com/rouse-vm/rouse/guest/protocol"
)

// Stat describes a file.
func (c *Client) Stat(ctx context.Context, request protocol.Stat) (protocol.FileInfo, error) {
	return callFiles[protocol.FileInfo](ctx, c, protocol.CallStat, request)
}

// List returns one page of a folder. Its Next is always past the request's After.
func (c *Client) List(ctx context.Context, request protocol.List) (protocol.Listing, error) {
	listing, err := callFiles[protocol.Listing](ctx, c, protocol.CallList, request)
	if err == nil && (len(listing.Files) > request.Limit || listing.Next != "" && listing.Next <= request.After) {
		return protocol.Listing{}, errors.New("the sandbox sent a page that was not asked for")
	}
	return listing, err
}

// Remove deletes a file or a folder.
func (c *Client) Remove(ctx context.Context, request protocol.Remove) error {
	_, err := callFiles[protocol.None](ctx, c, protocol.CallRemove, request)
	return err
}

// Mkdir makes a folder.
func (c *Client) Mkdir(ctx context.Context, request protocol.Mkdir) (protocol.FileInfo, error) {
	return callFiles[protocol.FileInfo](ctx, c, protocol.CallMkdir, request)
}

// ReadFile opens a regular file and returns its size, or -1 if that is unknown.
// The reader gives io.EOF only after the whole file, and ends with ctx.
func (c *Client) ReadFile(ctx context.Context, path string) (io.ReadCloser, int64, error) {
	t, content, err := openTransfer[protocol.Content](ctx, c, protocol.CallRead, protocol.Path(path))
	if err != nil {
		return nil, 0, err
	}
	if content.Size < 0 {
		return t, -1, nil
	}
	if err := t.expect(content.Size); err != nil {
		_ = t.Close()
		return nil, 0, err
	}
	return t, content.Size, nil
}

// WriteFile replaces or creates a file, atomically and durably. If content
// fails, the file stays as it was.
func (c *Client) WriteFile(ctx context.Context, request protocol.Write, content io.Reader) (protocol.FileInfo, error) {
	return upload[protocol.FileInfo](ctx, c, protocol.CallWrite, request, content)
}

// Pack returns a tar of what a folder holds. The reader ends with ctx.
func (c *Client) Pack(ctx context.Context, path string) (io.ReadCloser, error) {
	t, _, err := openTransfer[protocol.None](ctx, c, protocol.CallPack, protocol.Path(path))
	if err != nil {
		return nil, err
	}
	return t, nil
}

// Unpack merges a tar into a folder, durably.
func (c *Client) Unpack(ctx context.Context, request protocol.Unpack, archive io.Reader) (protocol.Unpacked, error) {
	return upload[protocol.Unpacked](ctx, c, protocol.CallUnpack, request, archive)
}

// ExportPaths writes absolute paths and all below them to w, for ImportPaths,
// with their owners, modes, times, extended attributes, hard links and holes.
// Paths that are missing are skipped.
func (c *Client) ExportPaths(ctx context.Context, paths []string, w io.Writer) error {
	request := make([]protocol.Path, len(paths))
	for i, path := range paths {
		request[i] = protocol.Path(path)
	}
	return export(ctx, c, protocol.CallExport, request, w)
}

// ExportChanges writes all that differs from the sandbox's image to w, for ImportPaths in
// another sandbox of that image.
func (c *Client) ExportChanges(ctx context.Context, w io.Writer) error {
	return export(ctx, c, protocol.CallChanges, protocol.None{}, w)
}

func export[Req any](ctx context.Context, c *Client, call protocol.Call, request Req, w io.Writer) error {
	t, _, err := openTransfer[protocol.None](ctx, c, call, request)
	if err != nil {
		return err
	}
	defer t.Close()
	_, err = io.Copy(w, t)
	return err
}

// ImportPaths durably puts each path of an export in place of what is there.
func (c *Client) ImportPaths(ctx context.Context, r io.Reader) error {
	_, err := upload[protocol.None](ctx, c, protocol.CallImport, protocol.None{}, r)
	return err
}
