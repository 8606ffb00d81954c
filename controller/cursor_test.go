package controller

import (
	"fmt"
	"testing"
	"time"

	"github.com/rouse-vm/rouse/api"
)

// FuzzCursor checks that any text is taken or refused as invalid, and that a real
// cursor selects exactly what comes after its sandbox.
func FuzzCursor(f *testing.F) {
	for _, cursor := range []string{"1", "1-sb", "-1", "99999999999999999999-x"} {
		f.Add(cursor, uint32(7))
	}
	f.Fuzz(func(t *testing.T, text string, nanos uint32) {
		after := func(cursor string) (func(*record) bool, error) {
			return new(Controller).selector(api.SandboxFilter{Paging: api.Paging{Cursor: cursor}})
		}
		if _, err := after(text); err != nil && api.CodeOf(err) != api.CodeInvalid {
			t.Errorf("%q gave %v", text, err)
		}
		last := record{ID: "sb" + text, CreatedAt: time.Unix(0, int64(nanos))}
		selects, err := after(fmt.Sprintf("%d-%s", nanos, last.ID))
		if err != nil || selects(&last) || !selects(&record{ID: last.ID + "0", CreatedAt: last.CreatedAt}) {
			t.Errorf("the cursor of %+v is wrong: %v", last, err)
		}
	})
}
