package rootfs

import (
	"archive/tar"
	"io"
	"maps"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/rouse-vm/rouse/ignite/image/erofs"
)

var tarTypes = map[uint16]byte{
	unix.S_IFREG: tar.TypeReg, unix.S_IFDIR: tar.TypeDir, unix.S_IFLNK: tar.TypeSymlink,
	unix.S_IFCHR: tar.TypeChar, unix.S_IFBLK: tar.TypeBlock, unix.S_IFIFO: tar.TypeFifo,
}

// Flatten writes what a Builder made as one layer, from which a Builder makes the same
// tree. The same tree always gives the same bytes.
func Flatten(w io.Writer, file *os.File) error {
	root, err := erofs.Read(file)
	if err != nil {
		return err
	}
	f := flattener{file: file, tar: tar.NewWriter(w), names: map[*erofs.Node]string{}, buffer: make([]byte, 256<<10)}
	if err := f.add(".", root); err != nil {
		return err
	}
	return f.tar.Close()
}

type flattener struct {
	file *os.File
	tar  *tar.Writer
	// names has the first name of each node.
	names  map[*erofs.Node]string
	buffer []byte
}

func (f *flattener) add(name string, node *erofs.Node) error {
	if first, linked := f.names[node]; linked {
		return f.tar.WriteHeader(&tar.Header{Typeflag: tar.TypeLink, Name: name, Linkname: first, Format: tar.FormatPAX})
	}
	f.names[node] = name
	content := node.Content.Open(f.file)
	header := &tar.Header{
		Typeflag: tarTypes[node.Type()], Name: name, Linkname: node.Target, Size: content.Size(),
		Mode: int64(node.Mode & 0o7777), Uid: int(node.UID), Gid: int(node.GID), ModTime: node.ModTime,
		Devmajor: int64(node.Major), Devminor: int64(node.Minor), Format: tar.FormatPAX, PAXRecords: map[string]string{},
	}
	for _, x := range node.Xattrs {
		header.PAXRecords[xattrRecord+x.Name] = x.Value
	}
	if err := f.tar.WriteHeader(header); err != nil {
		return entryError(name, err)
	}
	if _, err := io.CopyBuffer(f.tar, content, f.buffer); err != nil {
		return err
	}
	for _, child := range slices.Sorted(maps.Keys(node.Children)) {
		if err := f.add(name+"/"+child, node.Children[child]); err != nil {
			return err
		}
	}
	return nil
}
