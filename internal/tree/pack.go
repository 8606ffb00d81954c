package tree

import (
	"archive/tar"
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// namesAtOnce is how much of a folder is held in memory.
const namesAtOnce = 1024

// Pack writes what the folder dir holds as a plain tar, with names like ./a/b.
// It follows dir if that is a symbolic link, and no other. Sockets are left
// out, and so is what /proc and /sys hold, unless dir lies in them.
func Pack(w io.Writer, dir string) error {
	// With the slash, the kernel follows a link and refuses all but a folder.
	path := strings.TrimSuffix(dir, "/") + "/"
	info, err := os.Lstat(path)
	if err != nil {
		return at(dir, err)
	}
	p := newPacker(w, false)
	if err := p.add(path, ".", info, nil); err != nil {
		return err
	}
	return p.close()
}

type packer struct {
	out    *bufio.Writer
	tar    *tar.Writer
	buffer []byte
	// whole keeps all that Export promises.
	whole bool
	// links holds the files of which more names are still to come.
	links map[inode]*linked
}

type inode struct{ device, number uint64 }

type linked struct {
	name   string
	others uint64
}

func newPacker(w io.Writer, whole bool) *packer {
	out := bufio.NewWriterSize(w, bufferSize)
	return &packer{out: out, tar: tar.NewWriter(out), buffer: make([]byte, bufferSize), whole: whole, links: map[inode]*linked{}}
}

func (p *packer) close() error {
	if err := p.tar.Close(); err != nil {
		return err
	}
	return p.out.Flush()
}

// add writes the file at path, and all below it, under name.
func (p *packer) add(path, name string, info fs.FileInfo, records map[string]string) error {
	if info.Mode().Type() == fs.ModeSocket {
		return nil
	}
	if strings.Count(name, "/") > MaxDepth {
		return refusef("%s lies more than %d folders deep", path, MaxDepth)
	}
	header, err := p.describe(path, name, info, records)
	if err != nil {
		return at(path, err)
	}
	if first := p.earlierName(name, info); first != "" {
		header.Typeflag, header.Linkname, header.Size = tar.TypeLink, first, 0
	}
	if header.Typeflag == tar.TypeReg && header.Size > 0 {
		return at(path, p.addContent(path, header, info))
	}
	if err := p.tar.WriteHeader(header); err != nil || !info.IsDir() {
		return err
	}
	return p.addChildren(path, name, statOf(info).Dev)
}

// describe stands in for tar.FileInfoHeader, which looks up the owner's name.
func (p *packer) describe(path, name string, info fs.FileInfo, records map[string]string) (header *tar.Header, err error) {
	stat := statOf(info)
	header = &tar.Header{
		Name: name, Mode: int64(stat.Mode & 0o7777), Uid: int(stat.Uid), Gid: int(stat.Gid),
		ModTime: info.ModTime().Truncate(time.Second), PAXRecords: records,
	}
	switch info.Mode().Type() {
	case 0:
		header.Typeflag, header.Size = tar.TypeReg, info.Size()
	case fs.ModeDir:
		header.Typeflag, header.Name = tar.TypeDir, name+"/"
	case fs.ModeSymlink:
		header.Typeflag = tar.TypeSymlink
		header.Linkname, err = os.Readlink(path)
	case fs.ModeNamedPipe:
		header.Typeflag = tar.TypeFifo
	default:
		header.Typeflag = tar.TypeBlock
		if info.Mode()&fs.ModeCharDevice != 0 {
			header.Typeflag = tar.TypeChar
		}
		header.Devmajor, header.Devminor = int64(unix.Major(stat.Rdev)), int64(unix.Minor(stat.Rdev))
	}
	if err != nil || !p.whole {
		return header, err
	}
	header.Format, header.ModTime = tar.FormatPAX, info.ModTime()
	if records == nil {
		header.PAXRecords = map[string]string{}
	}
	return header, readXattrs(path, header.PAXRecords)
}

// earlierName returns the name under which a file was written already, if any.
func (p *packer) earlierName(name string, info fs.FileInfo) string {
	stat := statOf(info)
	if info.IsDir() || stat.Nlink < 2 {
		return ""
	}
	id := inode{stat.Dev, stat.Ino}
	first := p.links[id]
	if first == nil {
		p.links[id] = &linked{name, stat.Nlink - 1}
		return ""
	}
	if first.others--; first.others == 0 {
		delete(p.links, id)
	}
	return first.name
}

func (p *packer) addContent(path string, header *tar.Header, info fs.FileInfo) error {
	// The file may have become a FIFO or a link since it was looked at.
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOFOLLOW, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	if p.whole && statOf(info).Blocks*512 < info.Size() {
		return p.addSparse(f, header)
	}
	if err := p.tar.WriteHeader(header); err != nil {
		return err
	}
	return p.addRange(f, extent{0, header.Size})
}

func (p *packer) addRange(f *os.File, e extent) error {
	n, err := pour(p.tar, io.NewSectionReader(f, e.offset, e.length), p.buffer)
	if err == nil && n < e.length {
		return fmt.Errorf("%s shrank while it was read", f.Name())
	}
	return err
}

func (p *packer) addChildren(path, name string, device uint64) error {
	dir, err := os.OpenFile(path, os.O_RDONLY|syscall.O_DIRECTORY, 0)
	if err != nil {
		return at(path, err)
	}
	defer dir.Close()
	prefix := strings.TrimSuffix(path, "/") + "/"
	for {
		children, err := dir.Readdirnames(namesAtOnce)
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return at(path, err)
		}
		slices.Sort(children)
		for _, child := range children {
			if err := p.addChild(prefix+child, name+"/"+child, device); err != nil {
				return err
			}
		}
	}
}

func (p *packer) addChild(path, name string, device uint64) error {
	info, err := os.Lstat(path)
	if errors.Is(err, fs.ErrNotExist) {
		// A program that is running has removed it since the folder was read.
		return nil
	} else if err != nil {
		return at(path, err)
	}
	if isMount(info, device) && (p.whole || madeByKernel(path)) {
		header, err := p.describe(path, name, info, nil)
		if err != nil {
			return at(path, err)
		}
		return p.tar.WriteHeader(header)
	}
	return p.add(path, name, info, nil)
}

// isMount looks only at folders, because on an overlay other files report the
// device of their layer.
func isMount(info fs.FileInfo, parentDevice uint64) bool {
	return info.IsDir() && statOf(info).Dev != parentDevice
}

func madeByKernel(path string) bool {
	var system unix.Statfs_t
	return unix.Statfs(path, &system) == nil && (system.Type == unix.PROC_SUPER_MAGIC || system.Type == unix.SYSFS_MAGIC)
}
