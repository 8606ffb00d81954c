// Package imagesource finds the image that a user names, with that user's files
// and credentials, and turns it into the one stream that the server imports.
package imagesource

import (
	"context"
	"errors"
	"io"
	"os"
	"sync/atomic"

	"github.com/rouse-vm/rouse/api"
	"github.com/rouse-vm/rouse/ignite/image/archive"
)

// Options say how to read a source.
type Options struct {
	// Select chooses among the images of an archive or layout: a name, tag or ID.
	Select string
	// PlainHTTP allows a registry without TLS. One on loopback always may be.
	PlainHTTP bool
	// Stdin is the source "-".
	Stdin io.Reader
}

// Upload is a tar that holds an image.
type Upload struct {
	// Size is about the number of bytes to come, or -1 if that is not known.
	Size int64
	// Pulled is the digest of an image in a registry. Its layers are fetched only as they are read.
	Pulled string

	reader  io.Reader
	close   func() error
	failure atomic.Pointer[error]
}

// Open resolves a registry reference, the path of a tar or a folder, or "-".
// ctx bounds the reading of the Upload too.
func Open(ctx context.Context, source string, options Options) (*Upload, error) {
	where, err := locate(source)
	if err != nil {
		return nil, err
	}
	if where.reference != "" && options.Select != "" {
		return nil, api.Invalid("select", "it chooses among the images of an archive or a folder, and %q is in a registry", source)
	}
	var upload *Upload
	switch {
	case where.reference != "":
		upload, err = openRegistry(ctx, where.reference, options.PlainHTTP)
	case where.path == "-":
		upload, err = openTar(ctx, io.NopCloser(options.Stdin), -1, options.Select)
	default:
		upload, err = openPath(ctx, where.path, options.Select)
	}
	if problem, ok := errors.AsType[*api.Error](err); ok {
		return nil, problem
	} else if err != nil {
		return nil, api.Invalid("source", "%s: %v", source, err)
	}
	return upload, nil
}

func (u *Upload) Read(p []byte) (int, error) {
	n, err := u.reader.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		u.failure.CompareAndSwap(nil, new(err))
	}
	return n, err
}

// Err is why a Read failed, if one did. An HTTP client would report that as a
// fault of the connection to the server.
func (u *Upload) Err() error {
	if failure := u.failure.Load(); failure != nil {
		return api.Invalid("source", "%v", *failure)
	}
	return nil
}

// Close frees the source.
func (u *Upload) Close() error { return u.close() }

func openPath(ctx context.Context, path, choice string) (*Upload, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	if info.IsDir() {
		files, err := archive.OpenDir(path)
		if err != nil {
			return nil, err
		}
		return choose(files, choice)
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() {
		return openTar(ctx, file, -1, choice)
	}
	return openTar(ctx, file, info.Size(), choice)
}

// openTar passes a tar on as it is, still compressed, unless it has to be looked into.
func openTar(ctx context.Context, tar io.ReadCloser, size int64, choice string) (*Upload, error) {
	if choice == "" {
		return &Upload{Size: size, reader: tar, close: tar.Close}, nil
	}
	defer tar.Close()
	files, err := archive.Spool(ctx, tar, os.TempDir())
	if err != nil {
		return nil, err
	}
	return choose(files, choice)
}

func choose(files *archive.Archive, choice string) (*Upload, error) {
	image, err := files.Image(choice)
	if err != nil {
		_ = files.Close()
		return nil, err
	}
	return stream(image, func() { _ = files.Close() }), nil
}

// stream writes an image as it is read. release must make any wait for the image's layers end.
func stream(image *archive.Image, release func()) *Upload {
	r, w := io.Pipe()
	done := make(chan struct{})
	go func() {
		defer close(done)
		if err := image.Write(w); err != nil {
			// Flattened, lest a wrapped io.EOF pass for the stream's end.
			w.CloseWithError(errors.New(err.Error()))
		}
		_ = w.Close()
	}()
	return &Upload{Size: image.Size(), reader: r, close: func() error {
		_ = r.Close()
		release()
		<-done
		return nil
	}}
}
