package sparse

import (
	"bytes"
	"errors"
	"os"
	"testing"
)

func TestAnUpdateLeavesTheSourcesBytesWhereEitherHadHoles(t *testing.T) {
	for _, seeds := range [][2]uint64{{0, 40}, {40, 0}, {300, 301}, {7, 7}} {
		from, to := holey(t, seeds[0]), holey(t, seeds[1])
		err := Update(t.Context(), from, to)
		want, wantErr := os.ReadFile(from)
		got, gotErr := os.ReadFile(to)
		if err := errors.Join(err, wantErr, gotErr); err != nil || !bytes.Equal(got, want) {
			t.Errorf("%v: they differ: %v", seeds, err)
		}
	}
}
