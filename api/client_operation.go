package api

import (
	"context"
	"iter"
	"net/url"
	"time"
)

const (
	// MaxWait is the longest that the server holds a request with a wait parameter.
	MaxWait = 5 * time.Minute
	// pollWait is under the idle limit of common proxies.
	pollWait = 30 * time.Second
)

func withWait(query url.Values, wait time.Duration) url.Values {
	if wait > 0 {
		query.Set("wait", Duration(wait).String())
	}
	return query
}

// Operation reads an operation, after waiting up to wait for it to end.
func (c *Client) Operation(ctx context.Context, id string, wait time.Duration) (Operation, error) {
	return call[Operation](ctx, c, get(route("/v1/operations/%s", id), withWait(url.Values{}, wait)))
}

// Wait waits for op to end, and returns its last known state. If op failed, the
// error is op.Error. Cancelling ctx stops the waiting, not the operation.
func (c *Client) Wait(ctx context.Context, op Operation) (Operation, error) {
	for op.Status == OperationRunning {
		latest, err := c.Operation(ctx, op.ID, pollWait)
		if err != nil {
			return op, err
		}
		op = latest
	}
	switch {
	case op.Status == OperationSucceeded:
		return op, nil
	case op.Error != nil:
		return op, op.Error
	default:
		return op, Errorf(CodeInternal, "operation %q has status %q", op.ID, op.Status)
	}
}

// Events reads one page of events, after waiting up to wait for there to be any.
// The page's Next is always set: later events follow from it.
func (c *Client) Events(ctx context.Context, filter EventFilter, wait time.Duration) (Page[Event], error) {
	query := withWait(filter.query(), wait)
	setIfGiven(query, "sandbox", filter.Sandbox)
	return call[Page[Event]](ctx, c, get("/v1/events", query))
}

// AllEvents goes through the events recorded so far. It ends after an error.
func (c *Client) AllEvents(ctx context.Context, filter EventFilter) iter.Seq2[Event, error] {
	return c.events(ctx, filter, 0)
}

// FollowEvents is AllEvents, and then each new event until ctx ends. Give the
// sandbox by ID if it may be renamed or removed meanwhile.
func (c *Client) FollowEvents(ctx context.Context, filter EventFilter) iter.Seq2[Event, error] {
	return c.events(ctx, filter, pollWait)
}

func (c *Client) events(ctx context.Context, filter EventFilter, wait time.Duration) iter.Seq2[Event, error] {
	return pages(filter.Cursor, func(cursor string) (Page[Event], error) {
		from := filter
		from.Cursor = cursor
		page, err := c.Events(ctx, from, wait)
		if wait == 0 && len(page.Items) == 0 {
			page.Next = ""
		}
		return page, err
	})
}
