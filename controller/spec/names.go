package spec

import (
	"crypto/rand"
	"encoding/hex"
	"regexp"

	"github.com/rouse-vm/rouse/api"
)

// maxName lets <port>-<name> fit in one DNS label.
const maxName = 63 - len("65535-")

var (
	namePattern      = regexp.MustCompile(`^[a-z0-9]([a-z0-9-]*[a-z0-9])?$`)
	sandboxIDPattern = regexp.MustCompile(`^sb[0-9a-f]{16}$`)
	imagePattern     = regexp.MustCompile(`^[a-z0-9][a-z0-9._:/-]{0,127}$`)
	secretPattern    = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]{0,127}$`)
	labelPattern     = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._/-]{0,127}$`)
)

// NewSandboxID returns an ID that no sandbox can have as its name.
func NewSandboxID() string { return newID("sb") }

// IsSandboxID reports whether a sandbox's ID or name is its ID.
func IsSandboxID(ref string) bool { return sandboxIDPattern.MatchString(ref) }

// NewSnapshotID returns an ID for a snapshot.
func NewSnapshotID() string { return newID("sn") }

// NewDiskID returns an ID for a disk that replaces a sandbox's first.
func NewDiskID() string { return newID("dk") }

func newID(prefix string) string {
	var random [8]byte
	_, _ = rand.Read(random[:])
	return prefix + hex.EncodeToString(random[:])
}

// CheckName checks the name of a snapshot or a template.
func CheckName(field, name string) error {
	if len(name) > maxName || !namePattern.MatchString(name) {
		return api.Invalid(field, "%.80q is not a valid name: use 1 to %d lower-case letters, digits and dashes, with no dash first or last", name, maxName)
	}
	return nil
}

// CheckSandboxName checks the name of a sandbox, which may have none.
func CheckSandboxName(field, name string) error {
	switch {
	case name == "":
		return nil
	case sandboxIDPattern.MatchString(name):
		return api.Invalid(field, "%q has the form of an ID (sb and 16 hex digits): choose another name", name)
	}
	return CheckName(field, name)
}

// CheckImageName checks the name of an image.
func CheckImageName(field, name string) error {
	if !imagePattern.MatchString(name) {
		return api.Invalid(field, "%.80q is not a valid image name: use 1 to 128 lower-case letters, digits and . _ : / -, with a letter or digit first", name)
	}
	return nil
}

// CheckSecretName checks the name of a secret, which is also that of a variable and a file.
func CheckSecretName(field, name string) error {
	if !secretPattern.MatchString(name) {
		return api.Invalid(field, "%.80q is not a valid secret name: it becomes a variable, so use 1 to 128 letters, digits and underscores, with no digit first", name)
	}
	return nil
}
