package tree

import (
	"archive/tar"
	"cmp"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"
)

// Summary says what was unpacked.
type Summary struct {
	Entries int
	Bytes   int64
	// Skipped counts the devices and FIFOs that were left out.
	Skipped int
}

// Unpack merges a tar into the folder dir, which it makes if it is missing. It
// reads r only once dir has proved usable, and then to its end. It does not sync.
//
// Folders that are there stay as they are. Other files are replaced, each in one
// step, and a regular one keeps its mode and owner. Symbolic links are made as
// written, and none is followed out of dir. The tar's owners, setuid and setgid
// bits, devices and FIFOs are left out. A failure leaves the files that were whole.
func Unpack(r io.Reader, dir string, owner *Owner) (Summary, error) {
	made := Mkdir(dir, 0o755, owner)
	if made != nil && !errors.Is(made, fs.ErrExist) {
		return Summary{}, made
	}
	u, err := newUnpacker(r, dir, owner)
	if err != nil {
		return Summary{}, err
	}
	u.open[0].made = made == nil
	err = u.run(func(header *tar.Header) error {
		if header.Typeflag == tar.TypeXGlobalHeader {
			return nil
		}
		return u.place(header)
	})
	if err != nil && made == nil {
		_ = syscall.Rmdir(dir)
	}
	return u.summary, err
}

type unpacker struct {
	source io.Reader
	tar    *tar.Reader
	buffer []byte
	dir    string
	owner  *Owner
	// whole restores all that Export promises.
	whole bool
	// open is the target folder, and then each folder down to the latest entry.
	open    []folder
	summary Summary
}

func newUnpacker(r io.Reader, dir string, owner *Owner) (*unpacker, error) {
	root, err := openFolder(dir)
	if err != nil {
		return nil, err
	}
	return &unpacker{
		source: r, tar: tar.NewReader(endless{r}), buffer: make([]byte, bufferSize),
		dir: dir, owner: owner, open: []folder{{name: ".", root: root}},
	}, nil
}

var errCut = Refusal("the archive is cut short, or is not a tar")

// endless has no end but the tar's own marker. archive/tar alone takes a stream
// that is cut between two entries for a whole one.
type endless struct{ io.Reader }

func (e endless) Read(p []byte) (int, error) {
	n, err := e.Reader.Read(p)
	if errors.Is(err, io.EOF) {
		if n > 0 {
			return n, nil
		}
		return 0, errCut
	}
	return n, err
}

// run gives each entry to handle, and then closes every folder.
func (u *unpacker) run(handle func(*tar.Header) error) (err error) {
	defer func() { err = cmp.Or(err, u.leave(0)) }()
	for seen := 0; ; seen++ {
		header, err := u.tar.Next()
		switch {
		case errors.Is(err, io.EOF):
			// Writers pad a tar, and a stream may yet report that it failed.
			_, err = pour(io.Discard, u.source, u.buffer)
			return err
		case errors.Is(err, tar.ErrHeader), errors.Is(err, tar.ErrFieldTooLong):
			return Refusal("the archive is not an uncompressed tar, or is damaged")
		case err != nil:
			return err
		case seen == MaxEntries:
			return refusef("a tree may have at most %d entries", MaxEntries)
		case header.Size > MaxBytes-u.summary.Bytes:
			return refusef("a tree may hold at most %d GiB", MaxBytes>>30)
		}
		if err := handle(header); err != nil {
			return err
		}
	}
}

// localName returns the clean form of a name in an archive.
func localName(name string) (string, error) {
	clean := path.Clean(name)
	switch {
	case len(name) > MaxPath:
		return "", refusef("the archive has a name of %d bytes; the limit is %d", len(name), MaxPath)
	case name == "" || path.IsAbs(name) || slices.Contains(strings.Split(name, "/"), ".."):
		return "", refusef("the archive names %q, which is not inside the target folder", name)
	case strings.Count(clean, "/") >= MaxDepth:
		return "", refusef("the archive has a file more than %d folders deep", MaxDepth)
	}
	return clean, nil
}

func (u *unpacker) place(header *tar.Header) error {
	name, err := localName(header.Name)
	if err != nil {
		return err
	}
	build, err := u.builder(header)
	switch {
	case err != nil:
	case header.Typeflag == tar.TypeDir:
		err = u.enter(name, header)
	case build == nil:
		u.summary.Skipped++
		return nil
	default:
		err = u.put(name, build)
	}
	if err == nil {
		u.summary.Entries++
	}
	return at(path.Join(u.dir, name), err)
}

// A builder makes one file that is not a folder, to stand in for old if that is
// not nil. If name is taken, it fails with fs.ErrExist before it reads anything.
type builder func(in folder, name string, old fs.FileInfo) error

// put makes a new file in place, since most are new, and any other beside the old.
func (u *unpacker) put(name string, build builder) error {
	if err := u.enter(path.Dir(name), nil); err != nil {
		return err
	}
	in, base := u.top(), path.Base(name)
	if err := build(in, base, nil); !errors.Is(err, fs.ErrExist) {
		return err
	}
	old, err := in.root.Lstat(base)
	if err != nil {
		return err
	}
	if old.IsDir() {
		return refusef("%s is a folder, and a file cannot replace it", path.Join(u.dir, name))
	}
	return replace(in.root, base, func(temp string) error { return build(in, temp, old) })
}

// builder returns nil for an entry that is a folder or is left out.
func (u *unpacker) builder(header *tar.Header) (builder, error) {
	var build builder
	switch header.Typeflag {
	case tar.TypeDir:
		return nil, nil
	case tar.TypeLink:
		first, err := localName(header.Linkname)
		return func(in folder, name string, _ fs.FileInfo) error {
			return u.open[0].root.Link(first, path.Join(in.name, name))
		}, err
	case tar.TypeReg, tar.TypeCont, tar.TypeGNUSparse:
		build = u.regular(header)
	case tar.TypeSymlink:
		build = func(in folder, name string, _ fs.FileInfo) error {
			if err := in.root.Symlink(header.Linkname, name); err != nil || u.owner == nil {
				return err
			}
			return in.root.Lchown(name, u.owner.UID, u.owner.GID)
		}
	case tar.TypeChar, tar.TypeBlock, tar.TypeFifo:
		if !u.whole {
			return nil, nil
		}
		build = func(in folder, name string, _ fs.FileInfo) error { return makeNode(u.pathOf(in, name), header) }
	default:
		return nil, refusef("the archive's entry %q is of the unknown kind %q", header.Name, header.Typeflag)
	}
	if !u.whole {
		return build, nil
	}
	return func(in folder, name string, old fs.FileInfo) error {
		if err := build(in, name, old); err != nil {
			return err
		}
		return restoreMetadata(u.pathOf(in, name), header)
	}, nil
}

func (u *unpacker) regular(header *tar.Header) builder {
	file := File{Perm: fs.FileMode(header.Mode).Perm(), Owner: u.owner, Modified: header.ModTime}
	return func(in folder, name string, old fs.FileInfo) error {
		return file.create(in.root, name, old, func(f *os.File) (err error) {
			u.summary.Bytes += header.Size
			if size, sparse := header.PAXRecords[sparseRecord]; sparse && u.whole {
				return u.fillSparse(f, size)
			}
			_, err = pour(f, u.tar, u.buffer)
			return err
		}, nil)
	}
}
