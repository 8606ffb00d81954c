// Package version names the running build.
package version

import "runtime/debug"

// String is the module version that the Go tool stamped into the program: a
// release tag, or a pseudo-version that ends in the commit.
func String() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}
