package api

import (
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"net/http"
	"net/url"
	"sync/atomic"
	"time"
)

// Each call about files takes an absolute path, wakes a parked sandbox, and
// keeps it awake until the call ends. An error about the path, and not about the
// sandbox, has the Field "path".

func fileRequest(method, ref, resource, path string) request {
	return request{method: method, path: route("/v1/sandboxes/%s/files"+resource, ref), query: url.Values{"path": {path}}}
}

func (r request) withSwitch(name string, on bool) request {
	if on {
		r.query.Set(name, "true")
	}
	return r
}

func (r request) withMode(mode *FileMode) request {
	if mode != nil {
		r.query.Set("mode", mode.String())
	}
	return r
}

// StatFile describes a file, or with follow the file that a symbolic link leads to.
func (c *Client) StatFile(ctx context.Context, ref, path string, follow bool) (FileInfo, error) {
	return call[FileInfo](ctx, c, fileRequest(http.MethodGet, ref, "/stat", path).withSwitch("follow", follow))
}

// ListFiles returns one page of a folder, in the order of the names' bytes.
func (c *Client) ListFiles(ctx context.Context, ref, path string, paging Paging) (Page[FileInfo], error) {
	r := fileRequest(http.MethodGet, ref, "", path)
	r.query = paging.query()
	r.query.Set("path", path)
	return call[Page[FileInfo]](ctx, c, r)
}

// AllFiles yields every entry of a folder, or ends with an error.
func (c *Client) AllFiles(ctx context.Context, ref, path string) iter.Seq2[FileInfo, error] {
	return pages("", func(cursor string) (Page[FileInfo], error) {
		return c.ListFiles(ctx, ref, path, Paging{Limit: MaxFilePage, Cursor: cursor})
	})
}

// RemoveFile removes a file, a link or an empty folder, or with recursive any folder.
func (c *Client) RemoveFile(ctx context.Context, ref, path string, recursive bool) error {
	return c.do(ctx, fileRequest(http.MethodDelete, ref, "", path).withSwitch("recursive", recursive))
}

// Mkdir makes a folder.
func (c *Client) Mkdir(ctx context.Context, ref, path string, options MkdirOptions) (FileInfo, error) {
	return call[FileInfo](ctx, c, fileRequest(http.MethodPost, ref, "/mkdir", path).withMode(options.Mode).withSwitch("parents", options.Parents))
}

// ReadFile opens a regular file. The reader gives io.EOF only after the whole of it.
func (c *Client) ReadFile(ctx context.Context, ref, path string) (io.ReadCloser, error) {
	return c.download(ctx, fileRequest(http.MethodGet, ref, "/content", path))
}

// WriteFile replaces or creates a file, atomically and durably. If content fails
// or ctx ends first, the file stays as it was.
func (c *Client) WriteFile(ctx context.Context, ref, path string, content io.Reader, options WriteOptions) (FileInfo, error) {
	r := fileRequest(http.MethodPut, ref, "/content", path).withMode(options.Mode).withSwitch("parents", options.Parents)
	if !options.ModifiedAt.IsZero() {
		r.query.Set("modified_at", options.ModifiedAt.UTC().Format(time.RFC3339Nano))
	}
	return upload[FileInfo](ctx, c, r, "application/octet-stream", content)
}

// ReadTree returns a tar of what a folder holds. The sandbox writes it, so it is
// as untrusted as the sandbox.
func (c *Client) ReadTree(ctx context.Context, ref, path string) (io.ReadCloser, error) {
	return c.download(ctx, fileRequest(http.MethodGet, ref, "/archive", path))
}

// WriteTree merges a tar into a folder, which is made if it is missing, and with
// parents so are those above it.
func (c *Client) WriteTree(ctx context.Context, ref, path string, archive io.Reader, parents bool) (Unpacked, error) {
	return upload[Unpacked](ctx, c, fileRequest(http.MethodPut, ref, "/archive", path).withSwitch("parents", parents), "application/x-tar", archive)
}

func (c *Client) download(ctx context.Context, r request) (io.ReadCloser, error) {
	resp, err := c.send(ctx, r) //nolint:bodyclose // The caller closes it.
	if err != nil {
		return nil, err
	}
	return downloadBody{resp.Body}, nil
}

type downloadBody struct{ io.ReadCloser }

func (d downloadBody) Read(p []byte) (int, error) {
	n, err := d.ReadCloser.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		const cut = "the download was cut short: the sandbox or the server stopped, or a file shrank or could not be read"
		err = fmt.Errorf("%w: %w", Errorf(CodeUnavailable, cut), err)
	}
	return n, err
}

// upload reports a failure of content as it is, not as one of the connection.
func upload[Rep any](ctx context.Context, c *Client, r request, contentType string, content io.Reader) (Rep, error) {
	source := &uploadBody{content: content}
	reply, err := call[Rep](ctx, c, r.withStream(contentType, source))
	if cause := source.failure.Load(); err != nil && cause != nil {
		err = *cause
	}
	return reply, err
}

type uploadBody struct {
	content io.Reader
	failure atomic.Pointer[error]
}

func (u *uploadBody) Read(p []byte) (int, error) {
	n, err := u.content.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		u.failure.Store(new(err))
	}
	return n, err
}
