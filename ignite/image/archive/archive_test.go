package archive_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"hash/crc32"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/ulikunitz/xz"
	"go.uber.org/goleak"
	"pgregory.net/rapid"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/ignite/image/archive"
	it "github.com/rouse-vm/rouse/ignite/image/imagetest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var (
	tars  = [][]byte{it.Tar(it.File("a", "1")), it.Tar(it.File("b", "2")), it.Tar(it.File("c", "3"))}
	mixed = it.Image{
		Name: "app:1",
		Config: v1.Config{
			Entrypoint: []string{"run"}, Cmd: []string{"now"}, Env: []string{"A=1"}, User: "u:g", WorkingDir: "/w",
			StopSignal: "SIGQUIT", Volumes: map[string]struct{}{"/z": {}, "/a": {}},
		},
		Layers: []it.Layer{it.GzipLayer(tars[0]), it.ZstdLayer(tars[1]), it.PlainLayer(tars[2])},
	}
)

// load reads a whole image, and returns its uncompressed layers too.
func load(ctx context.Context, dir string, data []byte, choice string) (*archive.Image, [][]byte, error) {
	files, err := archive.Receive(ctx, bytes.NewReader(data), dir)
	if err != nil {
		return nil, nil, err
	}
	defer files.Close()
	image, err := files.Image(choice)
	if err != nil {
		return nil, nil, err
	}
	var layers [][]byte
	for _, layer := range image.Layers {
		err := layer.Read(ctx, func(r io.Reader) error {
			content, err := io.ReadAll(r)
			layers = append(layers, content)
			return err
		})
		if err != nil {
			return nil, nil, err
		}
	}
	return image, layers, files.Finish()
}

func wantImage(t *testing.T, data []byte, choice string, want it.Image) {
	t.Helper()
	if image, _, err := load(t.Context(), t.TempDir(), data, choice); err != nil || image.ID != want.ID() {
		t.Errorf("choice %q: got %+v, %v; want %s", choice, image, err, want.ID())
	}
}

func wantError(t *testing.T, data []byte, choice string, words ...string) {
	t.Helper()
	_, _, err := load(t.Context(), t.TempDir(), data, choice)
	for _, word := range words {
		if err == nil || !strings.Contains(err.Error(), word) {
			t.Errorf("got %v, want %q in it", err, word)
		}
	}
}

func compressXZ(t *testing.T, data []byte) []byte {
	t.Helper()
	var out bytes.Buffer
	w, err := xz.NewWriter(&out)
	if err != nil {
		t.Fatal(err)
	}
	if _, err := w.Write(data); err != nil || w.Close() != nil {
		t.Fatal(err)
	}
	return out.Bytes()
}

func TestAnXZStreamCannotAskForGigabytesOfMemory(t *testing.T) {
	data := compressXZ(t, it.Layout(mixed).Tar())
	// The first block's header has the dictionary's size, and ends with its own checksum.
	header := data[12:24]
	header[4] = 38
	binary.LittleEndian.PutUint32(header[8:], crc32.ChecksumIEEE(header[:8]))
	wantError(t, data, "", "dictionary size exceeds")
}

func TestEveryFormOfArchiveGivesTheSameImage(t *testing.T) {
	plain := it.Layout(mixed).Tar()
	edited := it.Layout(mixed)
	edited["index.json"] = slices.Concat([]byte("\ufeff\r\n"), edited["index.json"], []byte("\r\n"))
	linked := it.Layout(mixed)
	first, second := it.BlobPath(mixed.Layers[0].Blob), it.BlobPath(mixed.Layers[1].Blob)
	linked["one"], linked["two"] = linked[first], linked[second]

	for name, data := range map[string][]byte{
		"layout":                plain,
		"docker save":           it.DockerSave(mixed).Tar(),
		"with an empty index":   it.DockerSave(mixed).WithIndex().Tar(),
		"old docker save":       it.OldDockerSave(mixed).Tar(),
		"gzip":                  it.Gzip(plain),
		"gzip in two members":   append(it.Gzip(plain[:700]), it.Gzip(plain[700:])...),
		"zstd":                  it.Zstd(plain),
		"pzstd":                 append([]byte("\x50\x2a\x4d\x18\x04\x00\x00\x00size"), it.Zstd(plain)...),
		"xz":                    compressXZ(t, plain),
		"packed from inside":    it.Tar(append(it.Layout(mixed).Entries("./"), it.File("._index.json", "from a Mac"))...),
		"packed from outside":   it.Tar(it.Layout(mixed).Entries("out/app/")...),
		"packed by a full path": it.Tar(it.Layout(mixed).Entries("/home/app/")...),
		"with a BOM and CRLF":   edited.Tar(),
		"with links for layers": it.Tar(append(linked.Entries(""), it.Symlink(first, "../../one"), it.Hardlink(second, "two"))...),
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			image, layers, err := load(t.Context(), dir, data, "")
			if err != nil {
				t.Fatal(err)
			}
			want := api.ImageConfig{
				Entrypoint: []string{"run"}, Cmd: []string{"now"}, Env: []string{"A=1"}, User: "u:g", WorkDir: "/w",
				StopSignal: "SIGQUIT", Volumes: []string{"/a", "/z"},
			}
			if diff := cmp.Diff(want, image.Config) + cmp.Diff(tars, layers) + cmp.Diff(mixed.ID(), image.ID); diff != "" {
				t.Error(diff)
			}
			if left, _ := os.ReadDir(dir); len(left) > 0 {
				t.Errorf("left behind: %v", left)
			}
		})
	}
}

func TestWhatIsNoImageSaysSo(t *testing.T) {
	whole := it.Layout(mixed).Tar()
	wantError(t, nil, "", "neither an OCI layout")
	wantError(t, []byte("FROM scratch\n"), "", "not a tar")
	wantError(t, it.Tar(it.File("etc/passwd", "")), "", "docker export")
	wantError(t, whole[:len(whole)/2+1], "", "cut short")
	wantError(t, it.Gzip(whole)[:len(it.Gzip(whole))-4], "", "cut short")
	wantError(t, it.Layout().Tar(), "", "no container image")
	wantError(t, it.Tar(append(it.Layout(mixed).Entries(""), it.File("./index.json", "{}"))...), "", `"index.json" twice`)
	wantError(t, it.Files{"index.json": []byte("{")}.Tar(), "", `"index.json" is not valid`)
	wantError(t, it.Files{"manifest.json": []byte(`[{"Config":"../../etc/passwd"}]`)}.Tar(), "", "lacks")
	wantError(t, it.Tar(it.Symlink("index.json", "index.json")), "", "neither")
	wantError(t, it.Files{"index.json": make([]byte, archive.MaxDocumentSize+1)}.Tar(), "", "limit of 4 MiB")
	wantError(t, it.Layout(it.Image{Layers: slices.Repeat(mixed.Layers[:1], archive.MaxLayers+1)}).Tar(), "", "limit of 512")
}

func TestDamageToAnyBlobIsNamedByItsDigest(t *testing.T) {
	dir := t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		files := it.Layout(mixed)
		blob := rapid.SampledFrom(files.Entries("")[:5]).Draw(t, "blob").Name
		at := rapid.IntRange(0, len(files[blob])-1).Draw(t, "at")
		switch rapid.SampledFrom([]string{"flip", "cut", "grow", "lose"}).Draw(t, "damage") {
		case "flip":
			files[blob][at] ^= 1 << rapid.IntRange(0, 7).Draw(t, "bit")
		case "cut":
			files[blob] = files[blob][:at]
		case "grow":
			files[blob] = append(files[blob], 0)
		case "lose":
			delete(files, blob)
		}
		if _, _, err := load(t.Context(), dir, files.Tar(), ""); err == nil || !strings.Contains(err.Error(), filepath.Base(blob)) {
			t.Fatalf("got %v", err)
		}
	})
}

func TestALayerMustMatchItsDiffID(t *testing.T) {
	for _, layer := range []it.Layer{it.GzipLayer(tars[0]), it.PlainLayer(tars[0])} {
		layer.DiffID = it.Digest(tars[1])
		image := it.Image{Layers: []it.Layer{layer}}
		wantError(t, it.Layout(image).Tar(), "", it.Digest(layer.Blob), "diff ID "+layer.DiffID)
		wantError(t, it.OldDockerSave(image).Tar(), "", "diff ID "+layer.DiffID)
	}
}

func TestAFolderIsNotLeftThroughALink(t *testing.T) {
	files := it.Layout(mixed)
	outside := it.Save(t, "index.json", files["index.json"])
	delete(files, "index.json")
	dir := files.Dir(t)
	if err := os.Symlink(outside, filepath.Join(dir, "index.json")); err != nil {
		t.Fatal(err)
	}
	folder, err := archive.OpenDir(dir)
	if err != nil {
		t.Fatal(err)
	}
	defer folder.Close()
	if _, err := folder.Image(""); err == nil || !strings.Contains(err.Error(), "escapes") {
		t.Errorf("got %v", err)
	}
}

func TestAWrittenImageReadsBack(t *testing.T) {
	repeated := mixed
	repeated.Layers = slices.Repeat(mixed.Layers, 2)
	for _, files := range []it.Files{it.Layout(repeated), it.OldDockerSave(repeated)} {
		folder, err := archive.OpenDir(files.Dir(t))
		if err != nil {
			t.Fatal(err)
		}
		defer folder.Close()
		image, err := folder.Image("")
		if err != nil {
			t.Fatal(err)
		}
		var out bytes.Buffer
		if err := image.Write(&out); err != nil {
			t.Fatal(err)
		}
		wantImage(t, out.Bytes(), "", repeated)
	}
}

func TestAWrittenImageIsReadWhileItArrives(t *testing.T) {
	const size = 4 << 20
	large := func(name string) it.Layer { return it.PlainLayer(it.Tar(it.File(name, strings.Repeat("x", size)))) }
	folder, err := archive.OpenDir(it.Layout(it.Image{Layers: []it.Layer{large("a"), large("b")}}).Dir(t))
	if err != nil {
		t.Fatal(err)
	}
	defer folder.Close()
	var stream bytes.Buffer
	if image, err := folder.Image(""); err != nil || image.Write(&stream) != nil {
		t.Fatal("the image cannot be written: ", err)
	}
	// Whether it stops inside a file or between two, part of it is no image.
	for _, end := range []int{size / 2, bytes.LastIndex(stream.Bytes(), []byte("blobs/"))} {
		wantError(t, stream.Bytes()[:end], "", "layer sha256:")
	}

	files, err := archive.Receive(t.Context(), &stream, t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	defer files.Close()
	image, err := files.Image("")
	if err != nil {
		t.Fatal(err)
	}
	first, err := image.Layers[0].Open()
	if err != nil {
		t.Fatal(err)
	}
	if _, err := io.ReadFull(first, make([]byte, 1024)); err != nil || stream.Len() < size*3/2 {
		t.Errorf("the first layer's start was read with only %d bytes to come: %v", stream.Len(), err)
	}
	if err := files.Finish(); err != nil || stream.Len() > 0 {
		t.Errorf("it finished with %d bytes to come: %v", stream.Len(), err)
	}
}

func FuzzArchive(f *testing.F) {
	f.Add(it.Layout(mixed).Tar(), "")
	f.Add(it.OldDockerSave(mixed).Tar(), "app:1")
	f.Add(it.Gzip(it.DockerSave(mixed).Tar()), "1")
	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, data []byte, choice string) {
		image, layers, err := load(t.Context(), dir, data, choice)
		if err != nil {
			return
		}
		for i, layer := range image.Layers {
			if layer.DiffID.Algorithm == "sha256" && it.Digest(layers[i]) != layer.DiffID.String() {
				t.Errorf("layer %d was accepted with other contents", i)
			}
		}
	})
}

// FuzzDocuments gives its inputs their right digests, which FuzzArchive never finds.
func FuzzDocuments(f *testing.F) {
	files := it.Files{}
	entry := files.AddImage(mixed)
	manifest := files["blobs/sha256/"+entry.Digest.Hex]
	f.Add(bytes.ReplaceAll(manifest, []byte(mixed.ID()), []byte("CONFIG")), files["blobs/sha256/"+mixed.ID()[7:]])
	f.Add([]byte(`{"manifests":[{"digest":"CONFIG","platform":{"os":"linux","variant":"v2"}}]}`), manifest)
	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, manifest, config []byte) {
		files := it.Layout(mixed)
		manifest = bytes.ReplaceAll(manifest, []byte("CONFIG"), []byte(files.AddBlob("", config).Digest.String()))
		image, layers, err := load(t.Context(), dir, files.WithIndex(files.AddBlob("", manifest)).Tar(), "")
		if err != nil {
			return
		}
		if image.ID != it.Digest(config) && image.ID != mixed.ID() || len(layers) > archive.MaxLayers {
			t.Errorf("it gave %s, with %d layers", image.ID, len(layers))
		}
	})
}
