package api

import (
	"context"
	"io"
	"net/url"
	"strconv"
)

// ImportRequest asks for a new sandbox from a snapshot's archive. A name or a size
// that is left out is the original's.
type ImportRequest struct {
	Name    string
	CPUs    int
	Memory  Size
	Runtime string
	Node    string
	// Trust takes the archive's list of secrets, network policy and public ports too.
	Trust bool
}

// ExportSnapshot returns a snapshot's files, image and settings as an archive. The
// reader gives io.EOF only after the whole of it.
func (c *Client) ExportSnapshot(ctx context.Context, id string) (io.ReadCloser, error) {
	return c.download(ctx, get(route("/v1/snapshots/%s/archive", id), nil))
}

// ImportSnapshot sends an archive from ExportSnapshot, and starts a new sandbox from it.
func (c *Client) ImportSnapshot(ctx context.Context, archive io.Reader, req ImportRequest) (Operation, error) {
	r := post("/v1/snapshots/import", "")
	r.query = url.Values{}
	setIfGiven(r.query, "name", req.Name)
	setIfGiven(r.query, "runtime", req.Runtime)
	setIfGiven(r.query, "node", req.Node)
	if req.CPUs != 0 {
		r.query.Set("cpus", strconv.Itoa(req.CPUs))
	}
	if req.Memory != 0 {
		r.query.Set("memory", req.Memory.String())
	}
	return upload[Operation](ctx, c, r.withSwitch("trust", req.Trust), "application/octet-stream", archive)
}
