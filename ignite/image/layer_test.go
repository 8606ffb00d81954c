package image_test

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/ignite/image"
	it "github.com/rouse-vm/rouse/ignite/image/imagetest"
)

func exportLayer(t *testing.T, store *image.Store, digest string) []byte {
	t.Helper()
	var layer bytes.Buffer
	if err := store.ExportLayer(digest, &layer); err != nil {
		t.Fatal(err)
	}
	return layer.Bytes()
}

func TestAnImageComesThroughALayerUnchanged(t *testing.T) {
	dated := it.File("dated", "")
	dated.ModTime, dated.Format = time.Unix(1e9, 123456789), tar.FormatPAX
	entries := []it.Entry{
		dated, it.Dir(".").WithMode(0o711).WithXattr("user.root", "x"), it.Dir("tmp").WithMode(0o1777),
		it.File("bin/ping", strings.Repeat("pong", 3000)).WithMode(0o4755).WithOwner(1<<31, 70000).
			WithXattr("security.capability", "\x01\x00\x00\x02").WithXattr("system.posix_acl_access", "acl").WithXattr("trusted.a", "odd"),
		it.Hardlink("a/pong", "bin/ping"), it.Symlink("up", "../../etc"), it.Symlink("far", strings.Repeat("x/", 2040)),
		it.Special("dev/big", tar.TypeBlock, 4095, 1<<20-1), it.Special("dev/tty", tar.TypeChar, 5, 300), it.Special("pipe", tar.TypeFifo, 0, 0),
	}
	for i := range 300 {
		entries = append(entries, it.File(fmt.Sprintf("many/%s%d", strings.Repeat("é", i%100), i), fmt.Sprint(i)))
	}
	from, to := openStore(t, t.TempDir()), openStore(t, t.TempDir())
	original := mustImport(t, from, it.Layout(it.Of(entries...)).Tar()).Digest
	layer := exportLayer(t, from, original)
	copied, err := to.ImportLayer(t.Context(), bytes.NewReader(layer))
	if err != nil || copied == original {
		t.Fatalf("got the digest %s, %v", copied, err)
	}
	_, want := readImage(t, from, original)
	_, got := readImage(t, to, copied)
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
	if !bytes.Equal(exportLayer(t, to, copied), layer) {
		t.Error("the copy gives another layer, so its copies would not share their files")
	}
}

func TestALayerKeepsANameThatIsNotUTF8(t *testing.T) {
	store := openStore(t, t.TempDir())
	layer := tar.NewReader(bytes.NewReader(exportLayer(t, store, mustImport(t, store, it.Layout(it.Of(it.File("caf\xe9", ""))).Tar()).Digest)))
	_, _ = layer.Next()
	if header, err := layer.Next(); err != nil || header.Name != "./caf\xe9" {
		t.Errorf("got %+v, %v", header, err)
	}
}

func TestALayerThatFailsAfterItsLastFileLeavesNothing(t *testing.T) {
	dir := t.TempDir()
	failure := api.Errorf(api.CodeInvalid, "damaged")
	layer := io.MultiReader(bytes.NewReader(it.Tar(it.File("a", "b"))), iotest.ErrReader(failure))
	if _, err := openStore(t, dir).ImportLayer(t.Context(), layer); !errors.Is(err, failure) {
		t.Errorf("got %v", err)
	}
	wantEmpty(t, dir)
}
