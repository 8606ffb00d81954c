package archive

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/rouse-vm/rouse/api"
)

// Image is one image for linux/amd64.
type Image struct {
	// ID is the digest of the configuration.
	ID     string
	Config api.ImageConfig
	// Layers are in order, the lowest first.
	Layers []Layer

	rawConfig []byte
}

// configFile holds only what is used, so that an oddity elsewhere does no harm.
type configFile struct {
	v1.Platform
	Config struct {
		Entrypoint, Cmd, Env         []string
		User, WorkingDir, StopSignal string
		Volumes                      map[string]struct{}
	}
	RootFS struct {
		Type    string
		DiffIDs []v1.Hash `json:"diff_ids"`
	}
}

// NewImage joins a configuration to its layers, and sets their diff IDs from it.
func NewImage(rawConfig []byte, layers []Layer) (*Image, error) {
	var file configFile
	if err := json.Unmarshal(rawConfig, &file); err != nil {
		return nil, fmt.Errorf("the image's configuration is not valid: %w", err)
	}
	switch diffIDs := file.RootFS.DiffIDs; {
	case file.RootFS.Type != "layers":
		return nil, errors.New(`this is not a container image: its configuration has no rootfs of type "layers"`)
	case !runsHere(&file.Platform):
		return nil, &platformError{[]string{file.String()}}
	case len(layers) > MaxLayers:
		return nil, api.Errorf(api.CodeTooLarge, "the image has %d layers, over the limit of %d", len(layers), MaxLayers)
	case len(layers) != len(diffIDs):
		return nil, fmt.Errorf("the image's manifest lists %d layers, and its configuration %d", len(layers), len(diffIDs))
	}
	for i := range layers {
		layers[i].DiffID = file.RootFS.DiffIDs[i]
	}
	c := file.Config
	return &Image{
		ID: fmt.Sprintf("sha256:%x", sha256.Sum256(rawConfig)),
		Config: api.ImageConfig{
			Entrypoint: c.Entrypoint, Cmd: c.Cmd, Env: c.Env, User: c.User, WorkDir: c.WorkingDir,
			StopSignal: c.StopSignal, Volumes: slices.Sorted(maps.Keys(c.Volumes)),
		},
		Layers:    layers,
		rawConfig: rawConfig,
	}, nil
}
