package controller

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	"github.com/rouse-vm/rouse/api"
)

// Cursor is a place in the list of sandboxes, which is oldest first on every node.
type Cursor struct {
	nanos int64
	id    string
}

// CursorOf is the place of a sandbox.
func CursorOf(sandbox api.Sandbox) Cursor { return Cursor{sandbox.CreatedAt.UnixNano(), sandbox.ID} }

func (r *record) birth() Cursor { return Cursor{r.CreatedAt.UnixNano(), r.ID} }

// ParseCursor is the reverse of String. An empty text is the start of the list.
func ParseCursor(cursor string) (Cursor, error) {
	text, id, _ := strings.Cut(cursor, "-")
	nanos, err := strconv.ParseInt(text, 10, 64)
	if cursor != "" && (err != nil || id == "") {
		return Cursor{}, errCursor(cursor)
	}
	return Cursor{nanos, id}, nil
}

func (c Cursor) String() string { return fmt.Sprintf("%d-%s", c.nanos, c.id) }

// Compare orders two places.
func (c Cursor) Compare(other Cursor) int {
	return cmp.Or(cmp.Compare(c.nanos, other.nanos), cmp.Compare(c.id, other.id))
}
