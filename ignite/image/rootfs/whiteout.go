package rootfs

import (
	"cmp"
	"context"
	"errors"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	whiteoutPrefix = ".wh."
	opaqueMarker   = ".wh..wh..opq"
)

// isWhiteout is also true of what lies under a whiteout, such as the records
// that AUFS left in .wh..wh.plnk of old layers. No such name enters the tree.
func (e entry) isWhiteout() bool { return strings.Contains(e.path, "/"+whiteoutPrefix) }

func checkWhiteout(e entry) error {
	switch e.name() {
	case whiteoutPrefix, whiteoutPrefix + ".", whiteoutPrefix + "..":
		return errors.New("it is a whiteout that names no file")
	}
	return nil
}

// applyWhiteouts removes from the lower layers what this layer hides.
func (b *Builder) applyWhiteouts(ctx context.Context, entries []entry) error {
	var whiteouts []entry
	for _, e := range entries {
		if strings.HasPrefix(e.name(), whiteoutPrefix) {
			whiteouts = append(whiteouts, e)
		}
	}
	if len(whiteouts) == 0 {
		return nil
	}
	// Outermost first, so that none acts through a link that another removes.
	slices.SortStableFunc(whiteouts, func(a, b entry) int {
		return cmp.Compare(strings.Count(a.path, "/"), strings.Count(b.path, "/"))
	})
	replaced := b.replacedLinks(entries)
	for _, e := range whiteouts {
		if err := ctx.Err(); err != nil {
			return err
		}
		if !within(e.dir(), replaced) {
			b.hide(e)
		}
	}
	return nil
}

func (b *Builder) hide(whiteout entry) {
	dir, err := b.resolveDir(whiteout.dir(), false)
	switch {
	case err != nil: // there is nothing to hide
	case whiteout.name() == opaqueMarker:
		clear(dir.Children)
	default:
		delete(dir.Children, strings.TrimPrefix(whiteout.name(), whiteoutPrefix))
	}
}

// replacedLinks lists the lower symbolic links that the layer replaces. When
// lib -> usr/lib becomes an opaque directory, usr/lib must not be emptied.
func (b *Builder) replacedLinks(entries []entry) map[string]bool {
	links := map[string]bool{}
	for _, e := range entries {
		if old := b.lookup(e.path); old != nil && old.Type() == unix.S_IFLNK {
			links[e.path] = true
		}
	}
	return links
}

func within(dir string, roots map[string]bool) bool {
	for ; dir != "/"; dir = path.Dir(dir) {
		if roots[dir] {
			return true
		}
	}
	return false
}
