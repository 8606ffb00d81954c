package controller

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/rouse-vm/rouse/api"
)

// Cursor is a place in the list of sandboxes, which is in the same order on every node.
type Cursor struct {
	CreatedAt time.Time
	ID        string
}

// ParseCursor is the reverse of String.
func ParseCursor(text string) (Cursor, error) {
	nanos, id, _ := strings.Cut(text, "-")
	at, err := strconv.ParseInt(nanos, 10, 64)
	if err != nil || id == "" {
		return Cursor{}, errCursor(text)
	}
	return Cursor{time.Unix(0, at), id}, nil
}

func (c Cursor) String() string { return fmt.Sprintf("%d-%s", c.CreatedAt.UnixNano(), c.ID) }

// Compare orders sandboxes, oldest first.
func (c Cursor) Compare(other Cursor) int {
	return cmp.Or(c.CreatedAt.Compare(other.CreatedAt), cmp.Compare(c.ID, other.ID))
}

// PageSize is the number of items on a page.
func PageSize(paging api.Paging) int { return pageSize(paging) }
