package image_test

import (
	"archive/tar"
	"bytes"
	"fmt"
	"math/rand/v2"
	"runtime"
	"testing"

	it "github.com/rouse-vm/rouse/ignite/image/imagetest"
)

func TestMemoryDoesNotGrowWithContents(t *testing.T) {
	const size = 64 << 20
	store := openStore(t, t.TempDir())
	data := it.Layout(it.Of(it.File("big", string(bytes.Repeat([]byte("x"), size))))).Tar()
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	mustImport(t, store, data)
	runtime.ReadMemStats(&after)
	if allocated := after.TotalAlloc - before.TotalAlloc; allocated > size/4 {
		t.Errorf("%d bytes were allocated for a file of %d", allocated, size)
	}
}

// gibibyteLayer holds 32,768 files of mixed sizes, which gzip shrinks to about a third.
func gibibyteLayer(b *testing.B) []byte {
	b.Helper()
	random := rand.New(rand.NewPCG(1, 1))
	words := make([]string, 4000)
	for i := range words {
		words[i] = fmt.Sprintf("%x ", random.Uint64()>>random.IntN(48))
	}
	var text []byte
	for len(text) < 256<<20 {
		text = append(text, words[random.IntN(1+random.IntN(len(words)))]...)
	}
	var layer bytes.Buffer
	w := tar.NewWriter(&layer)
	for i := range 1 << 15 {
		size := 8 << 10
		if i%128 == 0 {
			size += 3 << 20
		}
		if err := w.WriteHeader(&tar.Header{Name: fmt.Sprintf("usr/%d/%d", i/64, i), Size: int64(size), Mode: 0o644}); err != nil {
			b.Fatal(err)
		}
		if _, err := w.Write(text[random.IntN(len(text)-size):][:size]); err != nil {
			b.Fatal(err)
		}
	}
	if err := w.Close(); err != nil {
		b.Fatal(err)
	}
	return layer.Bytes()
}

func BenchmarkImportGibibyte(b *testing.B) {
	layer := gibibyteLayer(b)
	for name, pack := range map[string]func([]byte) it.Layer{"plain": it.PlainLayer, "gzip": it.GzipLayer, "zstd": it.ZstdLayer} {
		b.Run(name, func(b *testing.B) {
			data := it.Layout(it.Image{Layers: []it.Layer{pack(layer)}}).Tar()
			store := openStore(b, b.TempDir())
			b.SetBytes(1 << 30)
			b.ReportAllocs()
			for b.Loop() {
				if _, err := store.Import(b.Context(), bytes.NewReader(data)); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
