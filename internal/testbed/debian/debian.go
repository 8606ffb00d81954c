// Package debian builds an image of real software, for tests and benchmarks:
// the host's Debian release with nginx, Python, Redis, PostgreSQL and sshd, made by debootstrap.
package debian

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"golang.org/x/sys/unix"

	"github.com/rouse-vm/rouse/internal/assets"
	"github.com/rouse-vm/rouse/internal/durable"
)

const buildTimeout = 30 * time.Minute

// recipe runs as the root of new namespaces, so that its mounts and processes end
// with it. The tree is on a tmpfs there: an ordinary user could not delete its
// files, which have many owners, and dpkg's syncs cost nothing.
const recipe = `set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin
release=$1 mirror=$2 tree=$3
mount -t tmpfs -o mode=755 tmpfs "$tree"
container=lxc debootstrap --arch=amd64 --variant=minbase --include=nginx,python3,redis-server,postgresql,openssh-server "$release" "$tree" "$mirror" >&2
cd "$tree"
rm -rf var/cache/apt/archives/*.deb var/lib/apt/lists/*_* usr/share/{doc,man,info,locale}/*
rm -rf usr/lib/*/lib{LLVM,z3}* usr/lib/postgresql/*/lib/{bitcode,llvmjit*}
: > etc/apt/sources.list
: > etc/resolv.conf
echo debian > etc/hostname
tar --create --numeric-owner --xattrs --exclude='./dev/*' --exclude='./proc/*' --exclude='./sys/*' . | gzip -1
`

// Image returns the image. Its one layer is built on first use, in some minutes,
// from the mirror that apt uses, and then kept in the user's cache. An ordinary
// user needs the uidmap package and a range in /etc/subuid.
func Image(ctx context.Context) (v1.Image, error) {
	path, err := cachedLayer(ctx)
	if err != nil {
		return nil, fmt.Errorf("build the Debian image: %w", err)
	}
	layer, err := tarball.LayerFromFile(path)
	if err != nil {
		return nil, err
	}
	base, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		OS: "linux", Architecture: "amd64", RootFS: v1.RootFS{Type: "layers"},
		Config: v1.Config{Env: []string{"PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"}},
	})
	if err != nil {
		return nil, err
	}
	return mutate.AppendLayers(base, layer)
}

func cachedLayer(ctx context.Context) (string, error) {
	dir := filepath.Join(assets.Dir(), "debian")
	if err := os.MkdirAll(filepath.Join(dir, "tree"), 0o755); err != nil {
		return "", err
	}
	// Test packages run side by side. The holder's time limit bounds this wait.
	lock, err := os.Open(dir)
	if err != nil {
		return "", err
	}
	defer lock.Close()
	if err := unix.Flock(int(lock.Fd()), unix.LOCK_EX); err != nil {
		return "", err
	}

	path := filepath.Join(dir, fmt.Sprintf("%.6x.tar.gz", sha256.Sum256([]byte(recipe))))
	if _, err := os.Stat(path); err == nil {
		return path, nil
	}
	partial := filepath.Join(dir, "partial")
	defer os.Remove(partial)
	if err := bootstrap(ctx, filepath.Join(dir, "tree"), partial); err != nil {
		return "", err
	}
	return path, os.Rename(partial, path)
}

func bootstrap(ctx context.Context, tree, output string) error {
	ctx, cancel := context.WithTimeout(ctx, buildTimeout)
	defer cancel()
	if _, err := assets.Program("debootstrap"); err != nil {
		return errors.New("debootstrap is not installed: apt-get install debootstrap")
	}
	namespaces := []string{"--mount", "--pid", "--fork", "--kill-child"}
	if os.Geteuid() != 0 {
		namespaces = append(namespaces, "--map-auto", "--map-root-user")
		if out, err := exec.CommandContext(ctx, "unshare", append(namespaces, "true")...).CombinedOutput(); err != nil {
			return fmt.Errorf("without root, debootstrap needs user namespaces, the uidmap package and a range in /etc/subuid and /etc/subgid: %w: %s", err, out)
		}
	}
	source, err := aptSource(ctx)
	if err != nil {
		return err
	}
	file, err := os.Create(output)
	if err != nil {
		return err
	}
	defer file.Close()

	var log strings.Builder
	cmd := exec.CommandContext(ctx, "unshare", append(namespaces, "bash", "-c", recipe, "recipe", source.release, source.mirror, tree)...)
	cmd.Env = append(os.Environ(), source.proxies...)
	cmd.Stdout, cmd.Stderr = file, &log
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("debootstrap: %w\n%s", err, log.String()[max(0, log.Len()-2000):])
	}
	return durable.SyncDir(output)
}
