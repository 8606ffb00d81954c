package imagesource

import (
	"errors"
	"io/fs"
	"os"
	"regexp"
	"strings"

	"github.com/rouse-vm/rouse/api"
)

// location has one of its fields set.
type location struct{ path, reference string }

var (
	// The prefixes that skopeo and podman take for what is on disk.
	pathPrefix = regexp.MustCompile(`^(oci|oci-archive|docker-archive):`)
	pathShape  = regexp.MustCompile(`(?i)^[./~]|/$|\.(tar|tgz|gz|zst|zstd|xz|bz2|oci)(:[^/]*)?$`)
	// A reference shows itself by a tag, a digest or a registry's host.
	referenceShape = regexp.MustCompile(`[:@]|^(localhost|[^/]+\.[^/]+)/`)
	bareName       = regexp.MustCompile(`^[a-z0-9][a-z0-9_/-]*$`)
)

// locate tells a path from a reference. What could be a mistyped path is never
// looked up: that would tell a registry its name, and might fetch a stranger's image.
func locate(source string) (location, error) {
	if reference, ok := strings.CutPrefix(source, "docker://"); ok && reference != "" {
		return location{reference: reference}, nil
	}
	path := pathPrefix.ReplaceAllString(source, "")
	_, err := os.Stat(path)
	switch {
	case path == "-" || err == nil:
		return location{path: path}, nil
	case path == "":
		return location{}, api.Invalid("source", "give a registry reference, a tar, a folder, or - for standard input")
	case strings.Contains(source, "://"):
		return location{}, api.Invalid("source", "%q is a URL; write an image in a registry as HOST/NAME:TAG", source)
	case path == source && isReference(strings.TrimSpace(source)):
		return location{reference: strings.TrimSpace(source)}, nil
	case errors.Is(err, fs.ErrNotExist) && bareName.MatchString(source):
		return location{}, api.Invalid("source", "%v; for an image in a registry, add its tag, as in %s:latest", err, source)
	}
	return location{}, api.Invalid("source", "%v", err)
}

func isReference(source string) bool {
	if first, _, nested := strings.Cut(source, "/"); nested && strings.Contains(first, ".") {
		if _, err := os.Stat(first); err == nil {
			return false // it looks like a host, and is a folder
		}
	}
	return referenceShape.MatchString(source) && !pathShape.MatchString(source)
}
