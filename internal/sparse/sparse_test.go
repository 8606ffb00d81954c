package sparse

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"
)

const size = 32 << 20

func holey(t *testing.T, seed uint64) string {
	t.Helper()
	random := rand.New(rand.NewPCG(seed, 0))
	file, err := os.Create(filepath.Join(t.TempDir(), "source"))
	for range seed {
		_, writeErr := file.WriteAt(bytes.Repeat([]byte{1}, 1+random.IntN(9000)), random.Int64N(size))
		err = errors.Join(err, writeErr)
	}
	if err := errors.Join(err, file.Truncate(size), file.Close()); err != nil {
		t.Fatal(err)
	}
	return file.Name()
}

func TestACopyHasTheSameBytesAndHoles(t *testing.T) {
	for _, seed := range []uint64{0, 1, 7, 40} {
		source := holey(t, seed)
		if err := Copy(t.Context(), source, source+".copy"); err != nil {
			t.Fatal(err)
		}
		info, _ := os.Stat(source + ".copy")
		want, _ := os.ReadFile(source)
		got, _ := os.ReadFile(source + ".copy")
		if !bytes.Equal(got, want) || Used(info) > size/8 || info.Mode() != 0o600 {
			t.Errorf("seed %d: the copy differs, or has mode %v and takes %d bytes", seed, info.Mode(), Used(info))
		}
	}
}

func TestACancelledCopyLeavesNothing(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	source := holey(t, 1)
	err := Copy(ctx, source, source+".copy")
	if _, left := os.Stat(source + ".copy"); !errors.Is(err, context.Canceled) || !errors.Is(left, fs.ErrNotExist) {
		t.Errorf("got %v, and the copy: %v", err, left)
	}
}
