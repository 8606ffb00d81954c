// Package vite builds an image for tests with Debian's Node.js, and Vite's
// development server installed in Dir.
package vite

import (
	"context"
	"crypto/sha256"
	_ "embed"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/rouse-vm/rouse/internal/assets"
	"github.com/rouse-vm/rouse/internal/testbed/debian"
)

// Dir is the project's folder in the image. It has no pages yet.
const Dir = "/site"

const node debian.Packages = "nodejs"

var (
	//go:embed package.json
	manifest []byte
	//go:embed package-lock.json
	lock []byte
)

// Fetch fills the user's cache, from the mirror that apt uses and the registry that npm uses.
func Fetch(ctx context.Context) error {
	if err := node.Fetch(ctx); err != nil {
		return err
	}
	if _, err := os.Stat(layerPath()); err == nil {
		return nil
	}
	work, err := os.MkdirTemp(assets.Dir(), "vite-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(work)
	site := filepath.Join(work, Dir)
	if err := errors.Join(
		os.Mkdir(site, 0o755),
		os.WriteFile(filepath.Join(site, "package.json"), manifest, 0o644),
		os.WriteFile(filepath.Join(site, "package-lock.json"), lock, 0o644),
	); err != nil {
		return err
	}
	install := exec.CommandContext(ctx, "sh", "-ec", `npm ci --ignore-scripts --no-audit --no-fund; tar -C .. -czf ../layer --owner=0 --group=0 ".$0"`, Dir)
	install.Dir = site
	if out, err := install.CombinedOutput(); err != nil {
		return fmt.Errorf("install Vite with npm: %w\n%s", err, out)
	}
	return os.Rename(filepath.Join(work, "layer"), layerPath())
}

// Image returns the image that Fetch built.
func Image() (v1.Image, error) {
	base, err := node.Image()
	if err != nil {
		return nil, err
	}
	layer, err := tarball.LayerFromFile(layerPath())
	if err != nil {
		return nil, fmt.Errorf("the Vite layer was not fetched: %w", err)
	}
	return mutate.AppendLayers(base, layer)
}

func layerPath() string {
	return filepath.Join(assets.Dir(), fmt.Sprintf("vite-%.6x.tar.gz", sha256.Sum256(lock)))
}
