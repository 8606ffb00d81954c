// Package imagetest makes images, archives and registries for tests, and reads
// back the file systems that are built from them. It panics on a malformed fixture.
package imagetest

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"fmt"

	"github.com/klauspost/compress/zstd"
)

// Entry is a member of a tar.
type Entry struct {
	tar.Header
	Body string
}

// File is a regular file with mode 0644.
func File(name, body string) Entry {
	return Entry{tar.Header{Typeflag: tar.TypeReg, Name: name, Mode: 0o644}, body}
}

// Dir is a directory with mode 0755.
func Dir(name string) Entry {
	return Entry{Header: tar.Header{Typeflag: tar.TypeDir, Name: name, Mode: 0o755}}
}

// Symlink is a symbolic link.
func Symlink(name, target string) Entry {
	return Entry{Header: tar.Header{Typeflag: tar.TypeSymlink, Name: name, Linkname: target}}
}

// Hardlink is another name for target.
func Hardlink(name, target string) Entry {
	return Entry{Header: tar.Header{Typeflag: tar.TypeLink, Name: name, Linkname: target}}
}

// Special is a device or a FIFO with mode 0600.
func Special(name string, kind byte, major, minor int64) Entry {
	return Entry{Header: tar.Header{Typeflag: kind, Name: name, Mode: 0o600, Devmajor: major, Devminor: minor}}
}

// WithMode sets the permissions.
func (e Entry) WithMode(mode int64) Entry {
	e.Mode = mode
	return e
}

// WithOwner sets the owner.
func (e Entry) WithOwner(uid, gid int) Entry {
	e.Uid, e.Gid = uid, gid
	return e
}

// WithXattr adds an extended attribute.
func (e Entry) WithXattr(name, value string) Entry {
	if e.PAXRecords == nil {
		e.PAXRecords = map[string]string{}
	}
	e.PAXRecords["SCHILY.xattr."+name] = value
	return e
}

// Tar packs entries.
func Tar(entries ...Entry) []byte {
	var out bytes.Buffer
	w := tar.NewWriter(&out)
	for _, e := range entries {
		e.Size = int64(len(e.Body))
		check(w.WriteHeader(&e.Header))
		must(w.Write([]byte(e.Body)))
	}
	check(w.Close())
	return out.Bytes()
}

// Gzip compresses data.
func Gzip(data []byte) []byte {
	var out bytes.Buffer
	w := must(gzip.NewWriterLevel(&out, gzip.BestSpeed))
	must(w.Write(data))
	check(w.Close())
	return out.Bytes()
}

// Zstd compresses data.
func Zstd(data []byte) []byte {
	return must(zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1))).EncodeAll(data, nil)
}

// Layer is a layer as an archive stores it.
type Layer struct {
	Blob      []byte
	MediaType string
	DiffID    string
}

const layerType = "application/vnd.oci.image.layer.v1.tar"

// PlainLayer stores a tar as it is.
func PlainLayer(tar []byte) Layer { return Layer{tar, layerType, Digest(tar)} }

// GzipLayer stores a tar compressed with gzip.
func GzipLayer(tar []byte) Layer { return Layer{Gzip(tar), layerType + "+gzip", Digest(tar)} }

// ZstdLayer stores a tar compressed with zstd.
func ZstdLayer(tar []byte) Layer { return Layer{Zstd(tar), layerType + "+zstd", Digest(tar)} }

// Digest is the SHA-256 digest of data.
func Digest(data []byte) string { return fmt.Sprintf("sha256:%x", sha256.Sum256(data)) }

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}
