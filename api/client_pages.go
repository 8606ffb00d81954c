package api

import (
	"context"
	"iter"
	"net/url"
	"strconv"
)

func (p Paging) query() url.Values {
	query := url.Values{}
	if p.Limit != 0 {
		query.Set("limit", strconv.Itoa(p.Limit))
	}
	setIfGiven(query, "cursor", p.Cursor)
	return query
}

func setIfGiven(query url.Values, key, value string) {
	if value != "" {
		query.Set(key, value)
	}
}

// items reads a list that is always one page.
func items[T any](ctx context.Context, c *Client, path string) ([]T, error) {
	page, err := call[Page[T]](ctx, c, get(path, nil))
	return page.Items, err
}

// pages yields the items of each page in turn, until one has no Next.
func pages[T any](first string, fetch func(cursor string) (Page[T], error)) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		for cursor := first; ; {
			page, err := fetch(cursor)
			if err != nil {
				var none T
				yield(none, err)
				return
			}
			for _, item := range page.Items {
				if !yield(item, nil) {
					return
				}
			}
			if cursor = page.Next; cursor == "" {
				return
			}
		}
	}
}
