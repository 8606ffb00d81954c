package api

import (
	"context"
	"iter"
	"time"
)

// RequestIDHeader is on every answer of the API, with the ID that the server's log and
// audit trail have for the request.
const RequestIDHeader = "Rouse-Request-Id"

// AuditEntry says who asked the API for what, and what the answer was.
type AuditEntry struct {
	Seq       uint64    `json:"seq" doc:"Its place in the trail, and the cursor for the entries after it."`
	Time      time.Time `json:"time"`
	Node      string    `json:"node,omitempty" doc:"In a cluster, the node that served it."`
	RequestID string    `json:"request_id"`
	TokenID   string    `json:"token_id,omitempty" doc:"The caller's token: admin, or a session token's ID. Absent if it had no valid one."`
	TokenName string    `json:"token_name,omitempty"`
	From      string    `json:"from" doc:"The caller's IP address."`
	Action    string    `json:"action" doc:"The route's operationId, or unknown."`
	Method    string    `json:"method"`
	Path      string    `json:"path" doc:"After a 400, 401 or 404 only the route's pattern, since the rest could be anything."`
	SandboxID string    `json:"sandbox_id,omitempty"`
	Object    string    `json:"object,omitempty" doc:"The file that it was about, or the ID of the token that it made."`
	// Status is zero until the answer begins, and stays so if the server crashes first.
	Status      int    `json:"status,omitempty" doc:"Absent if no answer has begun."`
	Code        Code   `json:"code,omitempty"`
	OperationID string `json:"operation_id,omitempty" doc:"The operation that it started, which has an outcome of its own."`
	Skipped     int    `json:"skipped,omitempty" doc:"How many requests with no valid token came too fast to be recorded before this one."`
}

// AuditFilter selects entries of the audit trail, oldest first.
type AuditFilter struct {
	Sandbox string
	TokenID string
	// Refused leaves out what was answered with a status below 400.
	Refused bool
	Since   time.Time
	Paging
}

// Audit reads one page of the audit trail. Its Next is always set: later entries follow from it.
func (c *Client) Audit(ctx context.Context, filter AuditFilter) (Page[AuditEntry], error) {
	r := get("/v1/audit", filter.query()).withSwitch("refused", filter.Refused)
	setIfGiven(r.query, "sandbox", filter.Sandbox)
	setIfGiven(r.query, "token_id", filter.TokenID)
	if !filter.Since.IsZero() {
		r.query.Set("since", filter.Since.UTC().Format(time.RFC3339Nano))
	}
	return call[Page[AuditEntry]](ctx, c, r)
}

// AllAudit goes through the audit trail. It ends after an error.
func (c *Client) AllAudit(ctx context.Context, filter AuditFilter) iter.Seq2[AuditEntry, error] {
	return pages(filter.Cursor, func(cursor string) (Page[AuditEntry], error) {
		from := filter
		from.Cursor = cursor
		page, err := c.Audit(ctx, from)
		if len(page.Items) == 0 {
			page.Next = ""
		}
		return page, err
	})
}
