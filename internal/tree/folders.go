package tree

import (
	"archive/tar"
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path"
	"strings"
	"time"
)

// folder is one that an unpacker holds open. Its entries then cost one step of
// a path each, and none can lead out of it.
type folder struct {
	// name is its path from the target folder.
	name string
	root *os.Root
	// made is whether it is new. Only a new folder takes a mode and a time.
	made bool
	// header is nil if the archive has only implied it.
	header *tar.Header
}

func (u *unpacker) top() folder { return u.open[len(u.open)-1] }

func (u *unpacker) pathOf(in folder, name string) string { return path.Join(u.dir, in.name, name) }

// enter makes name the top folder, and makes it and those above if need be.
func (u *unpacker) enter(name string, header *tar.Header) error {
	keep := len(u.open)
	for keep > 1 && !within(name, u.open[keep-1].name) {
		keep--
	}
	if err := u.leave(keep); err != nil {
		return err
	}
	for u.top().name != name {
		next, _, _ := strings.Cut(strings.TrimPrefix(name, u.top().name+"/"), "/")
		if err := u.descend(next); err != nil {
			return err
		}
	}
	if header == nil {
		return nil
	}
	u.open[len(u.open)-1].header = header
	if f := u.top(); f.made && u.owner == nil && header.Mode&0o055 != 0o055 {
		// A private folder is closed to others before it is filled. The archive can
		// only take away from what the umask left.
		info, err := f.root.Stat(".")
		if err != nil {
			return err
		}
		return f.root.Chmod(".", info.Mode()&(fs.FileMode(header.Mode).Perm()|0o700|fs.ModeSetgid))
	}
	return nil
}

func (u *unpacker) descend(base string) error {
	parent := u.top()
	child := folder{name: path.Join(parent.name, base)}
	err := parent.root.Mkdir(base, 0o755)
	switch {
	case err == nil:
		child.made = true
		child.root, err = parent.root.OpenRoot(base)
	case errors.Is(err, fs.ErrExist):
		// It may be a link to another folder of the tree, so start from the top.
		target := u.open[0].root
		if info, err := target.Stat(child.name); err != nil || !info.IsDir() {
			return refusef("%s is in the way: it is neither a folder nor a relative link to one inside %s", u.pathOf(parent, base), u.dir)
		}
		child.root, err = target.OpenRoot(child.name)
	}
	if err == nil {
		u.open = append(u.open, child)
	}
	return err
}

// leave closes all folders but the first keep. A folder takes its mode and time
// only now, because its entries would change the one and may need another.
func (u *unpacker) leave(keep int) error {
	var first error
	for len(u.open) > keep {
		f := u.top()
		u.open = u.open[:len(u.open)-1]
		if f.made {
			first = cmp.Or(first, at(u.pathOf(f, "."), u.finish(f)))
		}
		_ = f.root.Close()
	}
	return first
}

func (u *unpacker) finish(f folder) error {
	if u.owner != nil {
		if err := f.root.Chown(".", u.owner.UID, u.owner.GID); err != nil {
			return err
		}
	}
	if f.header == nil {
		return nil
	}
	if u.whole {
		return restoreMetadata(u.pathOf(f, "."), f.header)
	}
	if err := f.root.Chtimes(".", time.Time{}, f.header.ModTime); err != nil || u.owner == nil {
		return err
	}
	return f.root.Chmod(".", f.header.FileInfo().Mode()&(fs.ModePerm|fs.ModeSticky))
}
