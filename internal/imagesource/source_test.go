package imagesource

import (
	"bytes"
	"cmp"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/ignite/image"
	it "github.com/rouse-vm/rouse/ignite/image/imagetest"
)

func named(name, platform string) it.Image {
	img := it.Of(it.File("name", name+platform))
	img.Name, img.Platform = name, platform
	return img
}

var web, db = named("web:1", ""), named("db:1", "")

// send takes a source all the way into a store, and returns the image's digest.
func send(t *testing.T, source string, options Options) (string, error) {
	t.Helper()
	upload, err := Open(t.Context(), source, options)
	if err != nil {
		return "", err
	}
	defer upload.Close()
	store, err := image.NewStore(t.TempDir(), "")
	if err != nil {
		t.Fatal(err)
	}
	imported, err := store.Import(t.Context(), upload)
	return imported.Digest, cmp.Or(upload.Err(), err)
}

func wantImage(t *testing.T, source string, options Options, want it.Image) {
	t.Helper()
	if digest, err := send(t, source, options); err != nil || digest != want.ID() {
		t.Errorf("%s: got %q, %v; want %s", source, digest, err, want.ID())
	}
}

func wantError(t *testing.T, source string, options Options, want string) {
	t.Helper()
	if _, err := send(t, source, options); api.CodeOf(err) == "" || !strings.Contains(err.Error(), want) {
		t.Errorf("%s: got %v, want %q", source, err, want)
	}
}

func TestFilesFoldersAndStandardInput(t *testing.T) {
	wantImage(t, it.Save(t, "web.tar", it.DockerSave(web).Tar()), Options{}, web)
	wantImage(t, it.Layout(web).Dir(t), Options{}, web)
	wantImage(t, "oci:"+it.Layout(web).Dir(t), Options{}, web)
	wantImage(t, it.OldDockerSave(web).Dir(t), Options{}, web)
	wantImage(t, "-", Options{Stdin: bytes.NewReader(it.Zstd(it.Layout(web).Tar()))}, web)
	wantError(t, t.TempDir(), Options{}, "neither an OCI layout")
}

func TestSelectChoosesAmongImages(t *testing.T) {
	both := it.Gzip(it.OldDockerSave(web, db).Tar())
	file, folder, scratch := it.Save(t, "both.tgz", both), it.Layout(web, db).Dir(t), t.TempDir()
	t.Setenv("TMPDIR", scratch)
	for _, source := range []string{file, folder} {
		wantError(t, source, Options{}, "--select")
		wantError(t, source, Options{Select: "cache"}, `it holds "db:1", "web:1"`)
		wantImage(t, source, Options{Select: "db:1"}, db)
	}
	wantImage(t, "-", Options{Select: "web:1", Stdin: bytes.NewReader(both)}, web)
	if left, _ := filepath.Glob(filepath.Join(scratch, "rouse-*")); len(left) > 0 {
		t.Errorf("left behind: %v", left)
	}
}

func TestALayerThatVanishesFailsTheUpload(t *testing.T) {
	folder := it.Layout(web).Dir(t)
	upload, err := Open(t.Context(), folder, Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer upload.Close()
	if err := os.RemoveAll(folder); err != nil {
		t.Fatal(err)
	}
	if _, err := io.Copy(io.Discard, upload); err == nil || !strings.Contains(upload.Err().Error(), it.Digest(web.Layers[0].Blob)) {
		t.Errorf("got %v, and %v", err, upload.Err())
	}
}
