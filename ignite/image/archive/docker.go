package archive

import (
	"regexp"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

const dockerManifestFile = "manifest.json"

// dockerEntry is one image in the manifest of docker save. It gives paths, and
// digests only as far as those spell them.
type dockerEntry struct {
	Config   string
	RepoTags []string
	Layers   []string
}

var (
	blobName   = regexp.MustCompile(`^blobs/(sha256|sha512)/([0-9a-f]+)$`)
	configName = regexp.MustCompile(`^(?:sha256:)?([0-9a-f]{64})(?:\.json)?$`)
)

func (r *reading) dockerCandidates() ([]candidate, error) {
	entries, err := decode[[]dockerEntry](r, dockerManifestFile, v1.Hash{})
	if err != nil {
		return nil, err
	}
	var candidates []candidate
	for _, entry := range entries {
		image, err := r.dockerImage(entry)
		candidates = append(candidates, candidate{names: entry.RepoTags, image: image, err: err})
		if err := r.overLimit(); err != nil {
			return nil, err
		}
	}
	return candidates, nil
}

func (r *reading) dockerImage(entry dockerEntry) (*Image, error) {
	digest := digestInPath(entry.Config)
	if match := configName.FindStringSubmatch(entry.Config); match != nil {
		digest = v1.Hash{Algorithm: "sha256", Hex: match[1]}
	}
	config, err := r.read(entry.Config, digest)
	if err != nil {
		return nil, err
	}
	var layers []storedLayer
	for _, name := range entry.Layers {
		layers = append(layers, storedLayer{name, digestInPath(name)})
	}
	return r.image(config, layers)
}

func digestInPath(name string) v1.Hash {
	match := blobName.FindStringSubmatch(name)
	if match == nil {
		return v1.Hash{}
	}
	digest, _ := v1.NewHash(match[1] + ":" + match[2])
	return digest
}
