// Package image turns OCI images into the read-only bases that sandboxes share:
// one EROFS file for each, kept under the digest of the image's configuration.
// That digest covers every layer, and is the same by whatever route an image comes.
package image

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/ignite/image/rootfs"
	"github.com/rouse-vm/rouse/internal/durable"
)

// A store's folder holds:
//
//	format            the version of this layout
//	HEX/root.erofs    an image; its folder appears and disappears by a rename
//	tmp/              unfinished work, emptied at start
const (
	formatFile    = "format"
	formatVersion = "1"
	rootFile      = "root.erofs"
	scratchDir    = "tmp"
)

// maxImports bounds the imports that run at once, and so their memory.
const maxImports = 4

var digestPattern = regexp.MustCompile(`^sha256:([0-9a-f]{64})$`)

// Store keeps images. It is safe for concurrent use, and owns its folder.
type Store struct {
	dir     string
	busybox string
	limits  rootfs.Limits
	imports chan struct{}

	// renames keeps a publication, with its sync, apart from others and from removals.
	renames sync.Mutex
	// stripping is held while an image is copied without its extended attributes.
	stripping sync.Mutex

	baseMu sync.Mutex
	base   api.Image
}

// NewStore opens or makes a store. Base is built from the static BusyBox at busyboxPath.
func NewStore(dir, busyboxPath string) (*Store, error) {
	s := &Store{dir: dir, busybox: busyboxPath, limits: rootfs.DefaultLimits(), imports: make(chan struct{}, maxImports)}
	if err := checkFormat(dir); err != nil {
		return nil, err
	}
	if err := os.RemoveAll(s.scratch()); err != nil {
		return nil, err
	}
	if err := os.Mkdir(s.scratch(), 0o700); err != nil {
		return nil, err
	}
	return s, nil
}

func checkFormat(dir string) error {
	path := filepath.Join(dir, formatFile)
	version, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		if err := os.MkdirAll(dir, 0o700); err != nil {
			return err
		}
		return errors.Join(durable.WriteFile(path, []byte(formatVersion+"\n"), 0o600), durable.SyncDir(filepath.Dir(dir)))
	} else if err != nil {
		return err
	}
	if found := strings.TrimSpace(string(version)); found != formatVersion {
		return fmt.Errorf("the images in %s have format %.20q, and this version of Rouse reads format %s: upgrade Rouse", dir, found, formatVersion)
	}
	return nil
}

func (s *Store) scratch() string { return filepath.Join(s.dir, scratchDir) }

func (s *Store) folder(digest string) (string, error) {
	match := digestPattern.FindStringSubmatch(digest)
	if match == nil {
		return "", api.Invalid("digest", "%.100q is not sha256: and 64 lower-case hex digits", digest)
	}
	return filepath.Join(s.dir, match[1]), nil
}

// Path returns an image's EROFS file, which never changes. It sits in a folder
// of its own, which Remove deletes whole. The error for an image that is not
// stored wraps fs.ErrNotExist.
func (s *Store) Path(digest string) (string, error) {
	folder, err := s.folder(digest)
	if err != nil {
		return "", err
	}
	path := filepath.Join(folder, rootFile)
	if _, err := os.Stat(path); err != nil {
		return "", fmt.Errorf("image %s: %w", digest, err)
	}
	return path, nil
}

// Digests lists the stored images, in order.
func (s *Store) Digests() ([]string, error) {
	entries, err := os.ReadDir(s.dir)
	var digests []string
	for _, entry := range entries {
		if digest := "sha256:" + entry.Name(); digestPattern.MatchString(digest) {
			digests = append(digests, digest)
		}
	}
	return digests, err
}

// Remove deletes an image. It may be repeated.
func (s *Store) Remove(digest string) error {
	folder, err := s.folder(digest)
	if err != nil {
		return err
	}
	// A full disk has no room for a new folder.
	trash := filepath.Join(s.scratch(), "remove-"+rand.Text())
	s.renames.Lock()
	if err = os.Rename(folder, trash); err == nil || errors.Is(err, fs.ErrNotExist) {
		err = durable.SyncDir(s.dir)
	}
	s.renames.Unlock()
	return errors.Join(err, os.RemoveAll(trash))
}

// build stores the file system that fill makes, under the digest that fill returns, and returns its size.
func (s *Store) build(ctx context.Context, fill func(*rootfs.Builder) (digest string, err error)) (api.Size, error) {
	return s.stage(ctx, func(file *os.File) (string, error) {
		builder := rootfs.NewBuilder(file, s.limits)
		digest, err := fill(builder)
		if err != nil {
			return "", err
		}
		return digest, builder.Finish()
	})
}

// stage stores the file that write fills, under the digest that write returns, and returns its size.
func (s *Store) stage(ctx context.Context, write func(*os.File) (digest string, err error)) (api.Size, error) {
	staging, err := os.MkdirTemp(s.scratch(), "build-")
	if err != nil {
		return 0, err
	}
	defer os.RemoveAll(staging)
	file, err := os.Create(filepath.Join(staging, rootFile))
	if err != nil {
		return 0, err
	}
	defer file.Close()

	digest, err := write(file)
	if err != nil {
		return 0, err
	}
	// A VMM runs as another user when roused is root. The store's own folder keeps others out.
	if err := errors.Join(file.Chmod(0o444), os.Chmod(staging, 0o755), file.Sync(), durable.SyncDir(staging), ctx.Err()); err != nil {
		return 0, err
	}
	return s.publish(staging, digest)
}

// publish leaves an image that is already stored as it is: guests have it mounted.
func (s *Store) publish(staging, digest string) (api.Size, error) {
	folder, err := s.folder(digest)
	if err != nil {
		return 0, err
	}
	s.renames.Lock()
	defer s.renames.Unlock()
	if err := os.Rename(staging, folder); err != nil && !errors.Is(err, fs.ErrExist) {
		return 0, err
	}
	if err := durable.SyncDir(s.dir); err != nil {
		return 0, err
	}
	return s.size(digest)
}

func (s *Store) size(digest string) (api.Size, error) {
	folder, err := s.folder(digest)
	if err != nil {
		return 0, err
	}
	info, err := os.Stat(filepath.Join(folder, rootFile))
	if err != nil {
		return 0, err
	}
	return api.Size(info.Size()), nil
}
