// Package debian builds an image of real software, for tests and benchmarks:
// the host's Debian release with nginx, Python, Redis, PostgreSQL, sshd, curl, dig, git
// and rsync, made by debootstrap.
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

// Packages names an image by what it has beyond a minimal Debian, with commas between.
type Packages string

// servers is the image that most tests use.
const servers Packages = "nginx,python3,redis-server,postgresql,openssh-server,curl,bind9-dnsutils,git,rsync"

// Fetch is Packages.Fetch for the usual image.
func Fetch(ctx context.Context) error { return servers.Fetch(ctx) }

// Image is Packages.Image for the usual image.
func Image(context.Context) (v1.Image, error) { return servers.Image() }

func (p Packages) recipe() string { return fmt.Sprintf(recipe, p) }

// recipe runs as the root of new namespaces, so that its mounts and processes end
// with it. The tree is on a tmpfs there: an ordinary user could not delete its
// files, which have many owners, and dpkg's syncs cost nothing.
const recipe = `set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin
release=$1 mirror=$2 tree=$3
mount -t tmpfs -o mode=755 tmpfs "$tree"
container=lxc debootstrap --arch=amd64 --variant=minbase --include=%s "$release" "$tree" "$mirror" >&2
cd "$tree"
rm -rf var/cache/apt/archives/*.deb var/lib/apt/lists/*_* usr/share/{doc,man,info,locale}/*
rm -rf usr/lib/*/lib{LLVM,z3}* usr/lib/postgresql/*/lib/{bitcode,llvmjit*}
: > etc/apt/sources.list
: > etc/resolv.conf
echo debian > etc/hostname
tar --create --numeric-owner --xattrs --exclude='./dev/*' --exclude='./proc/*' --exclude='./sys/*' . | gzip -1
`

// Fetch builds the image's one layer, in some minutes, from the mirror that apt uses,
// unless the user's cache has it. An ordinary user needs the uidmap package and a
// range in /etc/subuid.
func (p Packages) Fetch(ctx context.Context) error {
	if err := p.fillCache(ctx); err != nil {
		return fmt.Errorf("build the Debian image: %w", err)
	}
	return nil
}

// Image returns the image that Fetch built.
func (p Packages) Image() (v1.Image, error) {
	layer, err := tarball.LayerFromFile(p.layerPath())
	if err != nil {
		return nil, fmt.Errorf("the Debian image was not fetched: %w", err)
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

func (p Packages) layerPath() string {
	return filepath.Join(assets.Dir(), "debian", fmt.Sprintf("%.6x.tar.gz", sha256.Sum256([]byte(p.recipe()))))
}

func (p Packages) fillCache(ctx context.Context) error {
	path := p.layerPath()
	dir := filepath.Dir(path)
	if err := os.MkdirAll(filepath.Join(dir, "tree"), 0o755); err != nil {
		return err
	}
	// Test packages run side by side. The holder's time limit bounds this wait.
	lock, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := unix.Flock(int(lock.Fd()), unix.LOCK_EX); err != nil {
		return err
	}

	if _, err := os.Stat(path); err == nil {
		return nil
	}
	partial := filepath.Join(dir, "partial")
	defer os.Remove(partial)
	if err := p.bootstrap(ctx, filepath.Join(dir, "tree"), partial); err != nil {
		return err
	}
	return os.Rename(partial, path)
}

func (p Packages) bootstrap(ctx context.Context, tree, output string) error {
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
	cmd := exec.CommandContext(ctx, "unshare", append(namespaces, "bash", "-c", p.recipe(), "recipe", source.release, source.mirror, tree)...)
	cmd.Env = append(os.Environ(), source.proxies...)
	cmd.Stdout, cmd.Stderr = file, &log
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("debootstrap: %w\n%s", err, log.String()[max(0, log.Len()-2000):])
	}
	return durable.SyncDir(output)
}
