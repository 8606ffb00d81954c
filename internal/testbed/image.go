package testbed

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/rouse-vm/rouse/internal/assets"
)

// The test app's image has BusyBox, and runs /bin/app: see package app for its
// flags and routes.
const (
	AppImage = "testapp"
	AppPort  = 8080
)

// Echo is what the app answers at /echo.
type Echo struct {
	Method, Target, Proto, Host, Body string
	Header, Trailer                   http.Header
}

// AppArchive returns the path of the app's image, as docker save would write it.
func AppArchive() (string, error) { return appArchive() }

// ImportApp imports the app's image as AppImage.
func (s *Server) ImportApp(ctx context.Context) error {
	path, err := AppArchive()
	if err != nil {
		return err
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	_, err = s.Client.ImportImage(ctx, AppImage, file)
	return err
}

var appArchive = sync.OnceValues(func() (string, error) {
	dir, err := scratch()
	if err != nil {
		return "", err
	}
	if err := build(dir, static, "internal/testbed/app"); err != nil {
		return "", err
	}
	tree, err := appTree(filepath.Join(dir, "app"))
	if err != nil {
		return "", err
	}
	open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(tree)), nil }
	layer, err := tarball.LayerFromOpener(open, tarball.WithCompressionLevel(gzip.NoCompression))
	if err != nil {
		return "", err
	}
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		OS: "linux", Architecture: "amd64", RootFS: v1.RootFS{Type: "layers"},
		Config: v1.Config{Cmd: []string{"/bin/app"}, Env: []string{"PATH=/bin"}},
	})
	if err != nil {
		return "", err
	}
	if image, err = mutate.AppendLayers(image, layer); err != nil {
		return "", err
	}
	path := filepath.Join(dir, "app.tar")
	return path, tarball.WriteToFile(path, name.MustParseReference(AppImage+":latest"), image)
})

// appTree returns the image's one layer.
func appTree(appPath string) ([]byte, error) {
	app, appErr := os.ReadFile(appPath)
	busybox, busyboxErr := os.ReadFile(assets.BusyBox())
	applets, listErr := exec.Command(assets.BusyBox(), "--list").Output()
	err := errors.Join(appErr, busyboxErr, listErr)

	var tree bytes.Buffer
	w := tar.NewWriter(&tree)
	add := func(header tar.Header, content []byte) {
		header.Size = int64(len(content))
		err = errors.Join(err, w.WriteHeader(&header))
		_, writeErr := w.Write(content)
		err = errors.Join(err, writeErr)
	}
	for _, dir := range []string{"bin/", "etc/", "root/"} {
		add(tar.Header{Typeflag: tar.TypeDir, Name: dir, Mode: 0o755}, nil)
	}
	add(tar.Header{Typeflag: tar.TypeDir, Name: "tmp/", Mode: 0o1777}, nil)
	add(tar.Header{Name: "etc/passwd", Mode: 0o644}, []byte("root:x:0:0::/root:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n"))
	add(tar.Header{Name: "etc/group", Mode: 0o644}, []byte("root:x:0:\nnogroup:x:65534:\n"))
	add(tar.Header{Name: "bin/app", Mode: 0o755}, app)
	add(tar.Header{Name: "bin/busybox", Mode: 0o755}, busybox)
	for applet := range strings.FieldsSeq(string(applets)) {
		if applet != "busybox" {
			add(tar.Header{Typeflag: tar.TypeSymlink, Name: "bin/" + applet, Linkname: "busybox", Mode: 0o777}, nil)
		}
	}
	err = errors.Join(err, w.Close())
	return tree.Bytes(), err
}
