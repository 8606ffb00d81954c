package archive

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
)

var errNoImage = errors.New("the archive holds no container image")

// candidate is an image that an archive lists, or the reason that it is of no use.
type candidate struct {
	names []string
	image *Image
	err   error
}

// Image returns the archive's only image for linux/amd64, or the one that choice
// names: by its name, by its tag alone, or by its ID.
func (a *Archive) Image(choice string) (*Image, error) {
	candidates, err := (&reading{archive: a}).candidates()
	if err != nil {
		return nil, err
	}
	if choice != "" {
		all := labels(candidates)
		if candidates = slices.DeleteFunc(candidates, func(c candidate) bool { return !c.answersTo(choice) }); len(candidates) == 0 {
			return nil, fmt.Errorf("the archive has no image %.200q; it holds %s", choice, cmp.Or(list(all), "none with a name"))
		}
	}

	var offered []string
	candidates = slices.DeleteFunc(candidates, func(c candidate) bool {
		other, ok := errors.AsType[*platformError](c.err)
		if ok {
			offered = append(offered, other.offered...)
		}
		return ok || errors.Is(c.err, errNoImage)
	})
	switch {
	case len(candidates) == 0 && len(offered) > 0:
		return nil, &platformError{offered}
	case len(candidates) == 0:
		return nil, errNoImage
	}
	for _, c := range candidates {
		if c.err != nil {
			return nil, c.err
		}
		if c.image.ID != candidates[0].image.ID {
			return nil, fmt.Errorf("the archive holds several images: %s; choose one with `rouse image import --select`", list(labels(candidates)))
		}
	}
	return candidates[0].image, nil
}

// candidates prefers the OCI index. A new docker save writes both tables, and
// only the index lists every platform; but for an untagged image it can be empty.
func (r *reading) candidates() ([]candidate, error) {
	candidates, indexErr := r.layoutCandidates()
	if len(candidates) > 0 || indexErr != nil && !isMissing(indexErr) {
		return candidates, indexErr
	}
	candidates, err := r.dockerCandidates()
	switch {
	case !isMissing(err):
		return candidates, err
	case indexErr == nil:
		return nil, errNoImage
	}
	return nil, fmt.Errorf("there is no %s or %s, so this is neither an OCI layout nor from docker save (docker export writes only a container's files)",
		indexFile, dockerManifestFile)
}

func (c candidate) answersTo(choice string) bool {
	const shortID = 12
	if id := strings.TrimPrefix(choice, "sha256:"); c.image != nil && len(id) >= shortID && strings.HasPrefix(c.image.ID, "sha256:"+id) {
		return true
	}
	return slices.ContainsFunc(c.names, func(have string) bool {
		return fullName(have) == fullName(choice) || strings.HasSuffix(have, ":"+choice)
	})
}

// fullName makes "nginx" equal to the long form that containerd records.
func fullName(reference string) string {
	if parsed, err := name.ParseReference(reference); err == nil {
		return parsed.Name()
	}
	return reference
}

// labels gives for each candidate a word that chooses it.
func labels(candidates []candidate) []string {
	uses := map[string]int{}
	for _, c := range candidates {
		if len(c.names) > 0 {
			uses[c.names[0]]++
		}
	}
	var words []string
	for _, c := range candidates {
		switch {
		case len(c.names) > 0 && (uses[c.names[0]] == 1 || c.image == nil):
			words = append(words, c.names[0])
		case c.image != nil:
			words = append(words, c.image.ID)
		}
	}
	return words
}
