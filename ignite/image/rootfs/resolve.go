package rootfs

import (
	"fmt"
	"path"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/ignite/image/erofs"
)

// maxHops is how many symbolic links Linux follows in one path.
const maxHops = 40

// impliedDir is a directory that a layer uses without listing it.
func impliedDir() *erofs.Node {
	return &erofs.Node{Mode: unix.S_IFDIR | 0o755, ModTime: time.Unix(0, 0), Children: map[string]*erofs.Node{}}
}

// resolveDir finds a directory as a process chrooted to the image would, and
// with create makes the missing ones on the way.
func (b *Builder) resolveDir(rest string, create bool) (*erofs.Node, error) {
	trail := append(make([]*erofs.Node, 0, 16), b.root)
	for hops := 0; rest != ""; {
		var name string
		name, rest, _ = strings.Cut(rest, "/")
		switch name {
		case "", ".":
			continue
		case "..":
			trail = trail[:max(1, len(trail)-1)]
			continue
		}
		node, err := b.child(trail[len(trail)-1], name, create)
		switch {
		case err != nil:
			return nil, err
		case node.IsDir():
			if len(trail) > b.budget.limits.Depth {
				return nil, api.Errorf(api.CodeTooLarge, "directories nest deeper than the limit of %d", b.budget.limits.Depth)
			}
			trail = append(trail, node)
		case node.Type() == unix.S_IFLNK:
			if hops++; hops > maxHops {
				return nil, fmt.Errorf("its path goes through more than %d symbolic links", maxHops)
			}
			if path.IsAbs(node.Target) {
				trail = trail[:1]
			}
			rest = node.Target + "/" + rest
		default:
			return nil, fmt.Errorf("%q in its path is not a directory", name)
		}
	}
	return trail[len(trail)-1], nil
}

func (b *Builder) child(dir *erofs.Node, name string, create bool) (*erofs.Node, error) {
	if node := dir.Children[name]; node != nil {
		return node, nil
	}
	if !create {
		return nil, unix.ENOENT
	}
	if err := checkName(name); err != nil {
		return nil, err
	}
	if strings.HasPrefix(name, whiteoutPrefix) {
		return nil, fmt.Errorf("a link in its path leads to %q, a name that only a whiteout may have", name)
	}
	node := impliedDir()
	dir.Children[strings.Clone(name)] = node
	return node, b.budget.spendEntry(len(name))
}

// lookup returns what a clean path names, or nil. A final link is not followed.
func (b *Builder) lookup(name string) *erofs.Node {
	parent, err := b.resolveDir(path.Dir(name), false)
	if err != nil {
		return nil
	}
	return parent.Children[path.Base(name)]
}
