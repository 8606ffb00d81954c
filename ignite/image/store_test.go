package image_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/iotest"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/ignite/image"
	it "github.com/rouse-vm/rouse/ignite/image/imagetest"
	"github.com/rouse-vm/rouse/internal/assets"
	"github.com/rouse-vm/rouse/internal/testbed/needs"
)

var hello = it.Of(it.File("hello", "world"))

func openStore(tb testing.TB, dir string) *image.Store {
	tb.Helper()
	store, err := image.NewStore(dir, assets.BusyBox())
	if err != nil {
		tb.Fatal(err)
	}
	return store
}

func mustImport(t *testing.T, store *image.Store, data []byte) api.Image {
	t.Helper()
	imported, err := store.Import(t.Context(), bytes.NewReader(data))
	if err != nil {
		t.Fatal(err)
	}
	return imported
}

func readImage(t *testing.T, store *image.Store, digest string) ([]byte, map[string]it.Inode) {
	t.Helper()
	path, err := store.Path(digest)
	if err != nil {
		t.Fatal(err)
	}
	raw, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	tree, err := it.ReadTree(bytes.NewReader(raw))
	if err != nil {
		t.Fatal(err)
	}
	return raw, tree
}

func wantEmpty(t *testing.T, dir string) {
	t.Helper()
	top, _ := fs.Glob(os.DirFS(dir), "*")
	below, _ := fs.Glob(os.DirFS(dir), "*/*")
	if found := slices.Concat(top, below); !slices.Equal(found, []string{"format", "tmp"}) {
		t.Errorf("the store holds %v", found)
	}
}

func TestAnImageIsKeptUntilItIsRemoved(t *testing.T) {
	dir := t.TempDir()
	imported := mustImport(t, openStore(t, dir), it.Layout(hello).Tar())

	store := openStore(t, dir)
	raw, tree := readImage(t, store, hello.ID())
	if imported.Digest != hello.ID() || int(imported.Size) != len(raw) || tree["/hello"].Data != "world" {
		t.Errorf("got %+v with %+v", imported, tree)
	}
	if digests, err := store.Digests(); err != nil || !slices.Equal(digests, []string{hello.ID()}) {
		t.Errorf("listed %v, %v", digests, err)
	}
	if err := errors.Join(store.Remove(hello.ID()), store.Remove(hello.ID())); err != nil {
		t.Error(err)
	}
	if _, err := store.Path(hello.ID()); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("after its removal: %v", err)
	}
	if err := store.Remove("sha256:../.."); api.CodeOf(err) != api.CodeInvalid {
		t.Errorf("a path was taken for a digest: %v", err)
	}
	wantEmpty(t, dir)
}

func TestImportingAgainLeavesTheFileAlone(t *testing.T) {
	store := openStore(t, t.TempDir())
	var files []fs.FileInfo
	for _, archive := range []it.Files{it.Layout(hello), it.OldDockerSave(hello)} {
		path, _ := store.Path(mustImport(t, store, archive.Tar()).Digest)
		info, err := os.Stat(path)
		if err != nil {
			t.Fatal(err)
		}
		files = append(files, info)
	}
	if !os.SameFile(files[0], files[1]) {
		t.Error("the file was replaced")
	}
}

func TestImportsAndRemovalsMayRace(t *testing.T) {
	dir := t.TempDir()
	store, data := openStore(t, dir), it.Layout(hello).Tar()
	var wg sync.WaitGroup
	for range 12 {
		wg.Go(func() {
			_, err := store.Import(t.Context(), bytes.NewReader(data))
			if err := errors.Join(err, store.Remove(hello.ID())); err != nil {
				t.Error(err)
			}
		})
	}
	wg.Wait()
	wantEmpty(t, dir)
}

func TestAFailedImportBlamesTheArchiveAndLeavesNothing(t *testing.T) {
	dir := t.TempDir()
	store := openStore(t, dir)
	damaged := it.Layout(hello)
	damaged[it.BlobPath(hello.Layers[0].Blob)][20]++
	notTar := it.Image{Layers: append(slices.Clone(hello.Layers), it.GzipLayer([]byte("text")))}
	for want, upload := range map[string]io.Reader{
		it.Digest(hello.Layers[0].Blob) + ": it is damaged": bytes.NewReader(damaged.Tar()),
		it.Digest(notTar.Layers[1].Blob):                    bytes.NewReader(it.Layout(notTar).Tar()),
		`entry "/a"`:                                        bytes.NewReader(it.Layout(it.Of(it.Hardlink("a", "b"))).Tar()),
		"hung up":                                           io.MultiReader(bytes.NewReader(damaged.Tar()[:600]), iotest.ErrReader(errors.New("hung up"))),
	} {
		if _, err := store.Import(t.Context(), upload); api.CodeOf(err) != api.CodeInvalid || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
		wantEmpty(t, dir)
	}
}

// cancelAtEnd ends a context once the upload is complete.
type cancelAtEnd func()

func (cancel cancelAtEnd) Read([]byte) (int, error) {
	cancel()
	return 0, io.EOF
}

func TestACancelledImportLeavesNothing(t *testing.T) {
	dir := t.TempDir()
	ctx, cancel := context.WithCancel(t.Context())
	upload := io.MultiReader(bytes.NewReader(it.Layout(hello).Tar()), cancelAtEnd(cancel))
	if _, err := openStore(t, dir).Import(ctx, upload); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
	wantEmpty(t, dir)
}

func TestAFaultOfTheHostIsNotBlamedOnTheArchive(t *testing.T) {
	dir := t.TempDir()
	store := openStore(t, dir)
	if err := os.RemoveAll(dir); err != nil {
		t.Fatal(err)
	}
	if _, err := store.Import(t.Context(), bytes.NewReader(it.Layout(hello).Tar())); err == nil || api.CodeOf(err) != "" {
		t.Errorf("got %v", err)
	}
}

func TestWorkThatACrashCutShortIsClearedAtStart(t *testing.T) {
	dir := it.Files{"format": []byte("1\n"), "tmp/build-1/root.erofs": []byte("half")}.Dir(t)
	openStore(t, dir)
	wantEmpty(t, dir)
}

func TestANewerStoreIsRefusedUntouched(t *testing.T) {
	dir := it.Files{"format": []byte("2\n"), "tmp/precious": nil}.Dir(t)
	if _, err := image.NewStore(dir, ""); err == nil || !strings.Contains(err.Error(), `format "2"`) {
		t.Errorf("got %v", err)
	}
	if _, err := os.Stat(filepath.Join(dir, "tmp/precious")); err != nil {
		t.Error(err)
	}
}

func TestTheBaseIsTheSameEveryTime(t *testing.T) {
	needs.Setup(t)
	store := openStore(t, t.TempDir())
	first, err := store.Base(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	raw, tree := readImage(t, store, first.Digest)
	if tree["/bin/sh"].Data != "/bin/busybox" || tree["/tmp"].Mode&fs.ModeSticky == 0 || !strings.Contains(tree["/etc/passwd"].Data, "nobody:") {
		t.Errorf("sh %+v, tmp %+v, passwd %+v", tree["/bin/sh"], tree["/tmp"], tree["/etc/passwd"])
	}
	if err := store.Remove(first.Digest); err != nil {
		t.Fatal(err)
	}
	second, err := store.Base(t.Context())
	if err != nil || second.Digest != first.Digest {
		t.Fatalf("got %s then %s, %v", first.Digest, second.Digest, err)
	}
	if again, _ := readImage(t, store, second.Digest); !bytes.Equal(raw, again) {
		t.Error("the file differs")
	}
}
