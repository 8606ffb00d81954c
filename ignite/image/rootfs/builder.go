// Package rootfs applies the layers of an OCI image to a tree in memory, and
// writes it as EROFS. No name in a layer ever reaches the host's file system.
package rootfs

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/rouse-vm/rouse/ignite/image/erofs"
)

// Builder makes one root file system. After an error it must be dropped.
type Builder struct {
	out    *erofs.Writer
	root   *erofs.Node
	budget budget
}

// NewBuilder writes to an empty file.
func NewBuilder(file *os.File, limits Limits) *Builder {
	return &Builder{out: erofs.NewWriter(file), root: impliedDir(), budget: budget{limits: limits}}
}

// Apply reads a layer, an uncompressed tar, up to its end marker. Whiteouts hide
// only what lower layers hold, wherever they stand in their own, so the whole
// layer is read before the tree changes.
func (b *Builder) Apply(ctx context.Context, layer io.Reader) error {
	entries, err := b.read(tar.NewReader(layer))
	if err != nil {
		return err
	}
	if err := b.applyWhiteouts(ctx, entries); err != nil {
		return err
	}
	for _, e := range entries {
		if err := ctx.Err(); err != nil {
			return err
		}
		if e.isWhiteout() {
			continue
		}
		if err := b.place(e); err != nil {
			return entryError(e.path, err)
		}
	}
	return nil
}

// Finish completes the file. It does not sync or close it.
func (b *Builder) Finish() error { return b.out.Finish(b.root) }

func (b *Builder) read(layer *tar.Reader) ([]entry, error) {
	var entries []entry
	for {
		header, err := layer.Next()
		if errors.Is(err, io.EOF) {
			return entries, nil
		} else if err != nil {
			return nil, err
		}
		if err := b.budget.spend(header); err != nil {
			return nil, err
		}
		if header.Typeflag == tar.TypeXGlobalHeader {
			continue
		}
		e, err := parseEntry(header)
		if err == nil && e.hasContent() {
			e.node.Content, err = b.out.Append(layer, header.Size)
		}
		if err != nil {
			return nil, entryError(header.Name, err)
		}
		entries = append(entries, e)
	}
}

// place puts an entry in the tree. A directory over a directory changes only its
// attributes; anything else replaces what was there.
func (b *Builder) place(e entry) error {
	node := e.node
	if node == nil {
		if node = b.lookup(e.linkTo); node == nil || node.IsDir() {
			return fmt.Errorf("it is a hard link to %.200q, which is not a file in the image", e.linkTo)
		}
	}
	if e.path == "/" {
		if !node.IsDir() {
			return errors.New("the root must be a directory")
		}
		node.Children, b.root = b.root.Children, node
		return nil
	}
	parent, err := b.resolveDir(e.dir(), true)
	if err != nil {
		return err
	}
	if old := parent.Children[e.name()]; old != nil && old.IsDir() && node.IsDir() {
		node.Children = old.Children
	}
	parent.Children[e.name()] = node
	return nil
}

func entryError(name string, err error) error { return fmt.Errorf("entry %.200q: %w", name, err) }
