// Package assets knows what Rouse needs from outside itself, and where set-up puts it.
package assets

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// The programs that Rouse runs.
const (
	QEMU  = "qemu-system-x86_64"
	Redis = "redis-server"
	Mkfs  = "mkfs.ext4"
)

// Dir is the user's cache of downloads: $ROUSE_CACHE, or ~/.cache/rouse.
func Dir() string {
	cache, _ := os.UserCacheDir()
	return cmp.Or(os.Getenv("ROUSE_CACHE"), filepath.Join(cache, "rouse"))
}

// Kernel is the folder that holds Debian's cloud kernel package, unpacked.
func Kernel() string { return filepath.Join(Dir(), "kernel") }

// BusyBox is the static BusyBox program that the base image is made from.
func BusyBox() string { return filepath.Join(Dir(), "busybox") }

// Runsc is the gVisor that `make gvisor` builds.
func Runsc() string { return filepath.Join(Dir(), "gvisor", "runsc") }

// Program finds a program on the PATH, or in /usr/sbin, which Debian leaves out
// of an ordinary user's PATH.
func Program(name string) (string, error) {
	for _, candidate := range []string{name, filepath.Join("/usr/sbin", name)} {
		if path, err := exec.LookPath(candidate); err == nil {
			return path, nil
		}
	}
	return "", fmt.Errorf("%s is not installed: run `rouse setup`", name)
}

// Missing lists what set-up has yet to provide.
func Missing() []error {
	var missing []error
	for _, name := range []string{QEMU, Redis, Mkfs} {
		if _, err := Program(name); err != nil {
			missing = append(missing, err)
		}
	}
	for _, path := range []string{Kernel(), BusyBox()} {
		if _, err := os.Stat(path); err != nil {
			missing = append(missing, fmt.Errorf("%w: run `rouse setup`", err))
		}
	}
	return missing
}
