package imagetest

import (
	"io"
	"io/fs"

	goerofs "github.com/erofs/go-erofs"
)

// Inode is what a path of a file system leads to.
type Inode struct {
	goerofs.Stat
	// Data is a file's contents or a link's target.
	Data string
}

// ReadTree reads a whole EROFS file system, by absolute path, with a reader that
// shares no code with our writer.
func ReadTree(image io.ReaderAt) (map[string]Inode, error) {
	files, err := goerofs.Open(image)
	if err != nil {
		return nil, err
	}
	tree := map[string]Inode{}
	return tree, fs.WalkDir(files, ".", func(name string, _ fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		info, err := fs.Lstat(files, name)
		if err != nil {
			return err
		}
		node := Inode{Stat: *info.Sys().(*goerofs.Stat)}
		switch node.Mode.Type() {
		case 0:
			var data []byte
			data, err = fs.ReadFile(files, name)
			node.Data = string(data)
		case fs.ModeSymlink:
			node.Data, err = fs.ReadLink(files, name)
		}
		if name == "." {
			name = ""
		}
		tree["/"+name] = node
		return err
	})
}
