package spec

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"github.com/rouse-vm/rouse/api"
)

const (
	maxChildren  = 64
	maxKeptPaths = 64
	maxPathBytes = 4096
)

// ChildNames returns a name, perhaps empty, for each child that a fork asks for.
func ChildNames(request api.ForkRequest) ([]string, error) {
	if err := checkCount("names", len(request.Names), maxChildren); err != nil {
		return nil, err
	}
	fewest := max(len(request.Names), 1)
	count := cmp.Or(request.Count, fewest)
	if count < fewest || count > maxChildren {
		return nil, api.Invalid("count", "is %d; with %d names it must be from %d to %d", count, len(request.Names), fewest, maxChildren)
	}
	for i, name := range request.Names {
		if err := CheckSandboxName(item("names", i), name); err != nil {
			return nil, err
		}
		if name != "" && slices.Contains(request.Names[:i], name) {
			return nil, api.Invalid(item("names", i), "%q is given twice; each child needs its own name", name)
		}
	}
	names := make([]string, count)
	copy(names, request.Names)
	return names, nil
}

// CheckUpgrade checks a request to upgrade or roll back.
func CheckUpgrade(request api.UpgradeRequest) error {
	switch {
	case request.Rollback && (request.Image != "" || len(request.Keep) > 0):
		return api.Invalid("rollback", "returns to the earlier image and disk, so it takes neither image nor keep")
	case request.Rollback:
		return nil
	case request.Image == "":
		return api.Invalid("image", "is required, unless this is a rollback")
	}
	for i, kept := range request.Keep {
		if !keepable(kept) {
			return api.Invalid(item("keep", i), "%.80q must be an absolute path below /, and not in /dev, /proc, /run or /sys", kept)
		}
	}
	return cmp.Or(CheckImageName("image", request.Image), checkCount("keep", len(request.Keep), maxKeptPaths))
}

// KeptPaths returns the paths that an upgrade carries over: those named, or else
// the volumes of both images.
func KeptPaths(named []string, from, to api.ImageConfig) []string {
	paths := slices.Clone(named)
	if len(paths) == 0 {
		for _, volume := range slices.Concat(from.Volumes, to.Volumes) {
			paths = append(paths, "/"+volume)
		}
	}
	for i := range paths {
		paths[i] = path.Clean(paths[i])
	}
	return slices.DeleteFunc(sortedSet(paths), func(kept string) bool { return !keepable(kept) })
}

// keepable leaves out what is not on the disk. Secrets are among that.
func keepable(kept string) bool {
	top, _, _ := strings.Cut(strings.TrimPrefix(path.Clean(kept), "/"), "/")
	return path.IsAbs(kept) && len(kept) <= maxPathBytes && !strings.ContainsRune(kept, 0) &&
		!slices.Contains([]string{"", "dev", "proc", "run", "sys"}, top)
}
