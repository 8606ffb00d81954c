package controller

import (
	"cmp"
	"context"
	"strconv"
	"time"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/controller/history"
	"github.com/rouse-vm/rouse/controller/spec"
)

// trimInterval is how often the audit trail is held to its size. Callers decide how fast it grows.
const trimInterval = 5 * time.Second

// Trail is where the API records who did what.
func (c *Controller) Trail() *history.Trail { return c.history.Trail }

// Audit returns one page of the audit trail, oldest first.
func (c *Controller) Audit(ctx context.Context, filter api.AuditFilter) (page api.Page[api.AuditEntry], err error) {
	after, err := strconv.ParseUint(cmp.Or(filter.Cursor, "0"), 10, 63)
	if err != nil {
		return page, errCursor(filter.Cursor)
	}
	// The trail outlasts the record of a removed sandbox.
	if !spec.IsSandboxID(filter.Sandbox) {
		rec, err := c.named(filter.Sandbox)
		if err != nil {
			return page, err
		}
		filter.Sandbox = rec.ID
	}
	page, err = c.Trail().Read(ctx, filter, after, PageSize(filter.Paging))
	for i := range page.Items {
		page.Items[i].Node = c.nodeName()
	}
	return page, err
}

func (c *Controller) trimTrail() {
	if err := c.Trail().Trim(c.serving); err != nil && c.serving.Err() == nil {
		c.log.Warn("cannot trim the audit trail", "error", err)
	}
}
