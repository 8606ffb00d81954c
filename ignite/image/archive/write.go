package archive

import (
	"archive/tar"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

// outFile is a member of the tar that Write makes.
type outFile struct {
	name, label string
	size        int64
	open        func() (io.ReadCloser, error)
}

func document(name string, data []byte) outFile {
	return outFile{name, name, int64(len(data)), func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(data)), nil }}
}

func (img *Image) files() []outFile {
	entry := dockerEntry{Config: strings.TrimPrefix(img.ID, "sha256:") + ".json"}
	files := []outFile{document(entry.Config, img.rawConfig)}
	written := map[string]bool{}
	for i, layer := range img.Layers {
		name := fmt.Sprintf("%d/layer.tar", i)
		if layer.Digest != (v1.Hash{}) {
			name = blobPath(layer.Digest)
		}
		entry.Layers = append(entry.Layers, name)
		if !written[name] {
			written[name] = true
			files = append(files, outFile{name, "layer " + layer.String(), layer.Size, layer.Open})
		}
	}
	table, _ := json.Marshal([]dockerEntry{entry}) // it holds only strings
	// The empty index spares the reader a wait for one.
	return append([]outFile{document(indexFile, []byte(`{"schemaVersion":2,"manifests":[]}`)), document(dockerManifestFile, table)}, files...)
}

// Size is about the number of bytes that Write writes: tar's own are left out.
func (img *Image) Size() int64 {
	var size int64
	for _, f := range img.files() {
		size += f.size
	}
	return size
}

// Write streams a tar of just this image, in the form of docker save. Layers go
// as they are stored, for the reader to check. Each file goes before those that it
// names, so that Receive can hand out a layer while it arrives.
func (img *Image) Write(w io.Writer) error {
	out := tar.NewWriter(w)
	for _, f := range img.files() {
		if err := f.write(out); err != nil {
			return fmt.Errorf("%s: %w", f.label, err)
		}
	}
	return out.Close()
}

func (f outFile) write(out *tar.Writer) error {
	content, err := f.open()
	if err != nil {
		return err
	}
	defer content.Close()
	if err := out.WriteHeader(&tar.Header{Name: f.name, Size: f.size, Mode: 0o644}); err != nil {
		return err
	}
	if _, err := io.Copy(out, content); err != nil {
		return err
	}
	return out.Flush()
}
