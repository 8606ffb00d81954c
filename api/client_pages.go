package api

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"net/url"
	"strconv"
	"strings"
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
	return page.Items, cmp.Or(err, incomplete(page.MissingNodes))
}

// ErrIncomplete is in the chain of the error that ends a list which lacks the items
// of nodes that are down. The items before it are good.
var ErrIncomplete = errors.New("the list is incomplete")

func incomplete(missingNodes []string) error {
	if len(missingNodes) == 0 {
		return nil
	}
	return fmt.Errorf("%w: %w", Errorf(CodeUnavailable, "no answer from node %s", strings.Join(missingNodes, ", ")), ErrIncomplete)
}

// pages yields the items of each page in turn, until one has no Next.
func pages[T any](first string, fetch func(cursor string) (Page[T], error)) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		var none T
		var lacks error
		for cursor := first; ; {
			page, err := fetch(cursor)
			if err != nil {
				yield(none, err)
				return
			}
			for _, item := range page.Items {
				if !yield(item, nil) {
					return
				}
			}
			lacks = cmp.Or(lacks, incomplete(page.MissingNodes))
			if cursor = page.Next; cursor == "" {
				break
			}
		}
		if lacks != nil {
			yield(none, lacks)
		}
	}
}
