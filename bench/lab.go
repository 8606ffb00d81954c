package main

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/internal/testbed"
	"github.com/rouse-vm/rouse/internal/testbed/plainvm"
)

// lab holds what plain guests are made of: Rouse's own kernel, agent and images.
type lab struct {
	*plainvm.Kit
	dir, accelerator string
	imported         map[string]labImage // by name

	// What rows leave for one another.
	server *testbed.Server
	nodes  nodes
	kept   pair
}

type labImage struct {
	api.Image
	// plainPath is for gVisor.
	archive, path, plainPath string
}

func newLab(ctx context.Context) (_ *lab, err error) {
	l := &lab{imported: map[string]labImage{}}
	if l.dir, err = os.MkdirTemp("", "rouse-bench-"); err != nil {
		return nil, err
	}
	if l.Kit, err = plainvm.NewKit(ctx, l.dir); err != nil {
		return nil, errors.Join(err, l.close())
	}
	return l, nil
}

func (l *lab) image(ctx context.Context, w workload) (img labImage, err error) {
	if img, ok := l.imported[w.imageName()]; ok {
		return img, nil
	}
	if img.archive, err = l.archive(ctx, w); err != nil {
		return img, err
	}
	file, err := os.Open(img.archive)
	if err != nil {
		return img, err
	}
	defer file.Close()
	if img.Image, err = l.Images.Import(ctx, file); err != nil {
		return img, err
	}
	if img.path, err = l.Images.Path(img.Digest); err == nil {
		img.plainPath, err = l.Images.PlainPath(ctx, img.Digest)
	}
	l.imported[w.imageName()] = img
	return img, err
}

func (l *lab) archive(ctx context.Context, w workload) (string, error) {
	if !w.debian {
		return testbed.AppArchive()
	}
	img, err := w.debianImage(ctx)
	if err != nil {
		return "", err
	}
	path := filepath.Join(l.dir, w.imageName()+".tar")
	return path, tarball.WriteToFile(path, name.MustParseReference("debian:bench"), img)
}

func (l *lab) close() error { return errors.Join(l.forget(), os.RemoveAll(l.dir)) }

// succeed runs a program to its end.
func succeed(cmd *exec.Cmd) error {
	if result := testbed.Capture(cmd); result.Code != 0 {
		return errors.New(cmd.String() + ": " + result.Stderr)
	}
	return nil
}
