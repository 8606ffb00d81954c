package testbed

import (
	"archive/tar"
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	layers "github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/rouse-vm/rouse/api"
)

// The streams image runs the app, and package streams beside it.
const (
	StreamsImage = "streams"
	StreamsPort  = 8081
	GRPCPort     = 9090
)

// Streams imports that image if need be, and asks for a sandbox of it with public ports.
func (t *T) Streams() api.CreateRequest {
	t.tb.Helper()
	archive, err := streamsArchive()
	t.Check(err)
	importing.Lock()
	defer importing.Unlock()
	images, err := t.Client.Images(t.tb.Context())
	t.Check(err)
	if !slices.ContainsFunc(images, func(image api.Image) bool { return image.Name == StreamsImage }) {
		_, err = t.Client.ImportImage(t.tb.Context(), StreamsImage, bytes.NewReader(archive))
		t.Check(err)
	}
	return api.CreateRequest{Settings: api.Settings{
		Image: StreamsImage, Command: api.ShellCommand("app & exec streams"), Memory: 128 * api.MiB,
		Ports: []api.Port{{Port: AppPort, Public: true}, {Port: StreamsPort, Public: true}, {Port: GRPCPort, Public: true, H2C: true}},
	}}
}

var importing sync.Mutex

var streamsArchive = sync.OnceValues(func() ([]byte, error) {
	app, err := AppArchive()
	if err != nil {
		return nil, err
	}
	dir := filepath.Dir(app)
	if err := build(dir, static, "internal/testbed/streams"); err != nil {
		return nil, err
	}
	program, err := os.ReadFile(filepath.Join(dir, "streams"))
	if err != nil {
		return nil, err
	}
	image, err := tarball.ImageFromPath(app, nil)
	if err != nil {
		return nil, err
	}
	if image, err = withProgram(image, "bin/streams", program); err != nil {
		return nil, err
	}
	var archive bytes.Buffer
	err = tarball.Write(name.MustParseReference(StreamsImage+":latest"), image, &archive)
	return archive.Bytes(), err
})

func withProgram(image v1.Image, path string, program []byte) (v1.Image, error) {
	var tree bytes.Buffer
	w := tar.NewWriter(&tree)
	err := w.WriteHeader(&tar.Header{Name: path, Mode: 0o755, Size: int64(len(program))})
	_, writeErr := w.Write(program)
	if err := errors.Join(err, writeErr, w.Close()); err != nil {
		return nil, err
	}
	return mutate.AppendLayers(image, layers.NewLayer(tree.Bytes(), types.DockerUncompressedLayer))
}
