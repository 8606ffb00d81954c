package image

import (
	"archive/tar"
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"time"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/ignite/image/rootfs"
)

const (
	basePath   = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
	basePasswd = "root:x:0:0:root:/root:/bin/sh\nnobody:x:65534:65534:nobody:/nonexistent:/bin/false\n"
	baseGroup  = "root:x:0:\nnobody:x:65534:\n"
)

// Base returns the built-in image, and builds it if need be. Its digest depends
// only on the BusyBox program.
func (s *Store) Base(ctx context.Context) (api.Image, error) {
	s.baseMu.Lock()
	defer s.baseMu.Unlock()
	if _, err := s.Path(s.base.Digest); err != nil {
		if s.base, err = s.buildBase(ctx); err != nil {
			return api.Image{}, fmt.Errorf("build the base image: %w", err)
		}
	}
	base := s.base
	base.Config = api.ImageConfig{Env: []string{basePath}}
	return base, nil
}

func (s *Store) buildBase(ctx context.Context) (api.Image, error) {
	layer, err := baseLayer(ctx, s.busybox)
	if err != nil {
		return api.Image{}, err
	}
	sum := sha256.Sum256(layer)
	base := api.Image{Digest: digestOfLayer(sum[:]), ImportedAt: time.Now().UTC()}
	if base.Size, err = s.size(base.Digest); err != nil {
		base.Size, err = s.build(ctx, func(b *rootfs.Builder) (string, error) { return base.Digest, b.Apply(ctx, bytes.NewReader(layer)) })
	}
	return base, err
}

func baseLayer(ctx context.Context, busybox string) ([]byte, error) {
	program, err := os.ReadFile(busybox)
	if err != nil {
		return nil, fmt.Errorf("%w: run `rouse setup`", err)
	}
	list := exec.CommandContext(ctx, busybox, "--list-full")
	list.Args[0] = "busybox" // it picks its applet by this name
	applets, err := list.Output()
	if err != nil {
		return nil, fmt.Errorf("%s --list-full: %w", busybox, err)
	}

	var layer bytes.Buffer
	w := tar.NewWriter(&layer)
	add := func(header tar.Header, content []byte) {
		header.Size = int64(len(content))
		err = errors.Join(err, w.WriteHeader(&header))
		_, writeErr := w.Write(content)
		err = errors.Join(err, writeErr)
	}
	for applet := range strings.FieldsSeq(string(applets)) {
		add(tar.Header{Typeflag: tar.TypeSymlink, Name: applet, Linkname: "/bin/busybox"}, nil)
	}
	add(tar.Header{Name: "bin/busybox", Mode: 0o755}, program)
	add(tar.Header{Name: "etc/passwd", Mode: 0o644}, []byte(basePasswd))
	add(tar.Header{Name: "etc/group", Mode: 0o644}, []byte(baseGroup))
	add(tar.Header{Name: "root/", Mode: 0o700}, nil)
	add(tar.Header{Name: "tmp/", Mode: 0o1777}, nil)
	add(tar.Header{Name: "var/tmp/", Mode: 0o1777}, nil)
	add(tar.Header{Name: "usr/local/bin/", Mode: 0o755}, nil)
	err = errors.Join(err, w.Close())
	return layer.Bytes(), err
}
