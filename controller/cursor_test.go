package controller

import (
	"fmt"
	"testing"
	"time"

	"github.com/rouse-vm/rouse/api"
)

// FuzzCursor checks that any text is taken or refused as invalid, and that a real
// cursor gives back the place of its sandbox.
func FuzzCursor(f *testing.F) {
	for _, cursor := range []string{"1", "1-sb", "-1", "99999999999999999999-x"} {
		f.Add(cursor, uint32(7))
	}
	f.Fuzz(func(t *testing.T, text string, nanos uint32) {
		if _, err := ParseCursor(text); err != nil && api.CodeOf(err) != api.CodeInvalid {
			t.Errorf("%q gave %v", text, err)
		}
		last := record{ID: "sb" + text, CreatedAt: time.Unix(0, int64(nanos))}
		after, err := ParseCursor(fmt.Sprintf("%d-%s", nanos, last.ID))
		if err != nil || after != last.birth() {
			t.Errorf("the cursor of %+v is wrong: %v", last, err)
		}
	})
}
