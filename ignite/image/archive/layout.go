package archive

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/rouse-vm/rouse/api"
)

const (
	indexFile = "index.json"
	// MaxIndexDepth bounds how far indexes nest.
	MaxIndexDepth = 8
)

func blobPath(digest v1.Hash) string { return path.Join("blobs", digest.Algorithm, digest.Hex) }

// manifest is an image manifest or an index. Media types are optional in both.
type manifest struct {
	Manifests []v1.Descriptor
	Config    *v1.Descriptor
	Layers    []v1.Descriptor
}

func (r *reading) layoutCandidates() ([]candidate, error) {
	index, err := decode[manifest](r, indexFile, v1.Hash{})
	if err != nil {
		return nil, err
	}
	var candidates []candidate
	for _, entry := range index.Manifests {
		names := slices.DeleteFunc([]string{
			entry.Annotations["io.containerd.image.name"], entry.Annotations["org.opencontainers.image.ref.name"],
		}, func(name string) bool { return name == "" })
		// One at a time: these are separate images, not variants of one.
		for _, c := range r.walk([]v1.Descriptor{entry}, 0) {
			c.names = names
			candidates = append(candidates, c)
		}
		if err := r.overLimit(); err != nil {
			return nil, err
		}
	}
	return candidates, nil
}

func (r *reading) walk(entries []v1.Descriptor, depth int) []candidate {
	if depth > MaxIndexDepth {
		return []candidate{{err: api.Errorf(api.CodeTooLarge, "indexes nest deeper than the limit of %d", MaxIndexDepth)}}
	}
	entries, err := ForPlatform(entries)
	if err != nil {
		return []candidate{{err: err}}
	}
	var candidates []candidate
	for _, entry := range entries {
		if r.overLimit() != nil {
			break
		}
		m, err := decode[manifest](r, blobPath(entry.Digest), entry.Digest)
		switch {
		case isMissing(err) && depth > 0:
			err = fmt.Errorf("%w; if it was saved on another kind of machine, pull and save it with --platform linux/amd64", err)
			fallthrough
		case err != nil:
			candidates = append(candidates, candidate{err: err})
		case m.Config == nil:
			candidates = append(candidates, r.walk(m.Manifests, depth+1)...)
		default:
			image, err := r.layoutImage(m)
			candidates = append(candidates, candidate{image: image, err: err})
		}
	}
	return candidates
}

func (r *reading) layoutImage(m manifest) (*Image, error) {
	if kind := m.Config.MediaType; kind != "" && !kind.IsConfig() {
		return nil, errNoImage
	}
	config, err := r.read(blobPath(m.Config.Digest), m.Config.Digest)
	if err != nil {
		return nil, err
	}
	var layers []storedLayer
	for _, layer := range m.Layers {
		if strings.HasSuffix(string(layer.MediaType), "+encrypted") {
			return nil, errors.New("the image's layers are encrypted: decrypt it first")
		}
		layers = append(layers, storedLayer{blobPath(layer.Digest), layer.Digest})
	}
	return r.image(config, layers)
}
