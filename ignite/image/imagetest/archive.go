package imagetest

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

// Image describes an image.
type Image struct {
	// Name is its name in an archive, if it has one.
	Name string
	// Platform is linux/amd64 if empty.
	Platform string
	Config   v1.Config
	Layers   []Layer
}

// Of is an image of one layer.
func Of(entries ...Entry) Image { return Image{Layers: []Layer{GzipLayer(Tar(entries...))}} }

// ID is the digest of the image's configuration.
func (img Image) ID() string { return Digest(img.config()) }

func (img Image) platform() *v1.Platform {
	return must(v1.ParsePlatform(cmp.Or(img.Platform, "linux/amd64")))
}

func (img Image) config() []byte {
	p := img.platform()
	file := v1.ConfigFile{OS: p.OS, Architecture: p.Architecture, Variant: p.Variant, Config: img.Config, RootFS: v1.RootFS{Type: "layers"}}
	for _, layer := range img.Layers {
		file.RootFS.DiffIDs = append(file.RootFS.DiffIDs, must(v1.NewHash(layer.DiffID)))
	}
	return must(json.Marshal(file))
}

// Files are the contents of an archive, by path.
type Files map[string][]byte

// BlobPath is where a layout keeps these bytes.
func BlobPath(data []byte) string { return "blobs/" + strings.Replace(Digest(data), ":", "/", 1) }

// AddBlob stores data as a layout does.
func (f Files) AddBlob(kind types.MediaType, data []byte) v1.Descriptor {
	f[BlobPath(data)] = slices.Clone(data)
	return v1.Descriptor{MediaType: kind, Digest: must(v1.NewHash(Digest(data))), Size: int64(len(data))}
}

// AddImage stores an image's blobs, and returns the descriptor of its manifest.
func (f Files) AddImage(img Image) v1.Descriptor {
	manifest := v1.Manifest{SchemaVersion: 2, MediaType: types.OCIManifestSchema1, Config: f.AddBlob(types.OCIConfigJSON, img.config())}
	for _, layer := range img.Layers {
		manifest.Layers = append(manifest.Layers, f.AddBlob(types.MediaType(layer.MediaType), layer.Blob))
	}
	descriptor := f.AddBlob(manifest.MediaType, must(json.Marshal(manifest)))
	descriptor.Platform = img.platform()
	if img.Name != "" {
		descriptor.Annotations = map[string]string{"org.opencontainers.image.ref.name": img.Name}
	}
	return descriptor
}

// AddIndex stores an index as a blob.
func (f Files) AddIndex(entries ...v1.Descriptor) v1.Descriptor {
	return f.AddBlob(types.OCIImageIndex, index(entries))
}

// WithIndex makes the files a layout that lists these entries.
func (f Files) WithIndex(entries ...v1.Descriptor) Files {
	f["oci-layout"], f["index.json"] = []byte(`{"imageLayoutVersion":"1.0.0"}`), index(entries)
	return f
}

func index(entries []v1.Descriptor) []byte {
	return must(json.Marshal(v1.IndexManifest{SchemaVersion: 2, MediaType: types.OCIImageIndex, Manifests: entries}))
}

// Layout is an OCI layout.
func Layout(images ...Image) Files {
	f := Files{}
	var entries []v1.Descriptor
	for _, img := range images {
		entries = append(entries, f.AddImage(img))
	}
	return f.WithIndex(entries...)
}

// DockerSave is what docker save writes since version 25: a layout, and the old table too.
func DockerSave(images ...Image) Files {
	return Layout(images...).withDockerManifest(images, BlobPath, BlobPath)
}

// OldDockerSave is what docker save wrote before version 25.
func OldDockerSave(images ...Image) Files {
	return Files{}.withDockerManifest(images,
		func(config []byte) string { return filepath.Base(BlobPath(config)) + ".json" },
		func(layer []byte) string {
			return fmt.Sprintf("%s/layer.tar", filepath.Base(BlobPath([]byte(Digest(layer)))))
		})
}

func (f Files) withDockerManifest(images []Image, configPath, layerPath func([]byte) string) Files {
	type entry struct {
		Config           string
		RepoTags, Layers []string
	}
	var entries []entry
	for _, img := range images {
		e := entry{Config: configPath(img.config()), RepoTags: strings.Fields(img.Name)}
		f[e.Config] = img.config()
		for _, layer := range img.Layers {
			e.Layers = append(e.Layers, layerPath(layer.Blob))
			f[layerPath(layer.Blob)] = slices.Clone(layer.Blob)
		}
		entries = append(entries, e)
	}
	f["manifest.json"] = must(json.Marshal(entries))
	return f
}

// Entries lists the files in order of name, each under prefix.
func (f Files) Entries(prefix string) []Entry {
	var entries []Entry
	for _, name := range slices.Sorted(maps.Keys(f)) {
		entries = append(entries, File(prefix+name, string(f[name])))
	}
	return entries
}

// Tar packs the files.
func (f Files) Tar() []byte { return Tar(f.Entries("")...) }

// Dir writes the files to a new folder.
func (f Files) Dir(tb testing.TB) string {
	tb.Helper()
	dir := tb.TempDir()
	for name, data := range f {
		path := filepath.Join(dir, name)
		check(os.MkdirAll(filepath.Dir(path), 0o755))
		check(os.WriteFile(path, data, 0o644))
	}
	return dir
}

// Save writes data to a file of that name in a new folder.
func Save(tb testing.TB, name string, data []byte) string {
	tb.Helper()
	return filepath.Join(Files{name: data}.Dir(tb), name)
}
