package imagesource

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"

	"github.com/rouse-vm/rouse/ignite/image/archive"
)

// registry is one repository, opened with the user's credentials for it.
type registry struct {
	puller     *remote.Puller
	repository name.Repository
}

func openRegistry(ctx context.Context, reference string, plainHTTP bool) (*Upload, error) {
	var options []name.Option
	if plainHTTP {
		options = append(options, name.Insecure)
	}
	ref, err := name.ParseReference(reference, options...)
	if err != nil {
		return nil, errors.New("it is no file or folder, nor a reference of the form [HOST/]NAME:TAG or [HOST/]NAME@DIGEST, with NAME in lower case")
	}
	login, err := findLogin(ref.Context())
	if err != nil {
		return nil, err
	}
	puller, err := remote.NewPuller(remote.WithAuth(login), remote.WithUserAgent("rouse"),
		remote.WithTransport(guardedTransport{next: remote.DefaultTransport, plainHTTP: plainHTTP}))
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(ctx)
	image, err := registry{puller, ref.Context()}.image(ctx, ref)
	if err != nil {
		cancel()
		return nil, explain(err, ref.Context().RegistryStr(), login)
	}
	upload := stream(image, cancel)
	upload.Pulled = image.ID
	return upload, nil
}

func (r registry) image(ctx context.Context, ref name.Reference) (*archive.Image, error) {
	manifest, err := r.manifest(ctx, ref)
	if err != nil {
		return nil, err
	}
	blob, err := r.open(ctx, manifest.Config.Digest)
	if err != nil {
		return nil, err
	}
	defer blob.Close()
	config, err := io.ReadAll(io.LimitReader(blob, archive.MaxDocumentSize+1))
	if err != nil {
		return nil, fmt.Errorf("configuration %s: %w", manifest.Config.Digest, err)
	}
	if len(config) > archive.MaxDocumentSize {
		return nil, fmt.Errorf("its configuration is over the limit of %d MiB", archive.MaxDocumentSize>>20)
	}
	layers := make([]archive.Layer, len(manifest.Layers))
	for i, layer := range manifest.Layers {
		layers[i] = archive.Layer{Digest: layer.Digest, Size: layer.Size, Open: func() (io.ReadCloser, error) { return r.open(ctx, layer.Digest) }}
	}
	return archive.NewImage(config, layers)
}

// manifest follows indexes down to the image for linux/amd64.
func (r registry) manifest(ctx context.Context, ref name.Reference) (*v1.Manifest, error) {
	for range archive.MaxIndexDepth {
		found, err := r.puller.Get(ctx, ref)
		switch {
		case err != nil:
			return nil, err
		case found.MediaType.IsSchema1():
			return nil, errors.New("it has Docker's obsolete schema 1 manifest: push it again with a current tool")
		case !found.MediaType.IsIndex():
			return v1.ParseManifest(bytes.NewReader(found.Manifest))
		}
		index, err := v1.ParseIndexManifest(bytes.NewReader(found.Manifest))
		if err != nil {
			return nil, err
		}
		entries, err := archive.ForPlatform(index.Manifests)
		if err != nil {
			return nil, err
		}
		// The image specification says to take the first that fits.
		ref = r.repository.Digest(entries[0].Digest.String())
	}
	return nil, fmt.Errorf("its indexes nest deeper than the limit of %d", archive.MaxIndexDepth)
}

// open returns a blob, whose last Read fails unless it has that digest.
func (r registry) open(ctx context.Context, digest v1.Hash) (io.ReadCloser, error) {
	blob, err := r.puller.Layer(ctx, r.repository.Digest(digest.String()))
	if err != nil {
		return nil, err
	}
	return blob.Compressed()
}

func explain(err error, host string, login authn.Authenticator) error {
	answer, ok := errors.AsType[*transport.Error](err)
	if !ok {
		return err
	}
	denied := answer.StatusCode == http.StatusUnauthorized || answer.StatusCode == http.StatusForbidden
	switch {
	case answer.StatusCode == http.StatusNotFound:
		return fmt.Errorf("the registry has no such image (%w)", err)
	case denied && login == authn.Anonymous:
		return fmt.Errorf("there is no such image, or it needs a login and you have none: run `docker login %s` (%w)", host, err)
	case denied:
		return fmt.Errorf("there is no such image, or your login was refused: run `docker login %s` (%w)", host, err)
	}
	return err
}
