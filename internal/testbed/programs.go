// Package testbed runs real roused processes for end-to-end tests and benchmarks.
// Server needs no test; T wraps one with helpers that fail the test instead of
// returning errors.
package testbed

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
)

const module = "github.com/rouse-vm/rouse"

var (
	scratchMu  sync.Mutex
	scratchDir string
)

// scratch returns a folder that lasts until Cleanup.
func scratch() (string, error) {
	scratchMu.Lock()
	defer scratchMu.Unlock()
	var err error
	if scratchDir == "" {
		scratchDir, err = os.MkdirTemp("", "rouse-testbed-")
	}
	return scratchDir, err
}

// Cleanup deletes what was built. Call it last.
func Cleanup() error {
	scratchMu.Lock()
	defer scratchMu.Unlock()
	return os.RemoveAll(scratchDir)
}

// Bin returns the folder of the programs: $ROUSE_BIN, or one that they are built
// into, once. To build, the working folder must be inside the module.
func Bin() (string, error) { return bin() }

var bin = sync.OnceValues(func() (string, error) {
	if dir := os.Getenv("ROUSE_BIN"); dir != "" {
		return filepath.Abs(dir)
	}
	agent, err := Agent()
	if err != nil {
		return "", err
	}
	dir := filepath.Dir(agent)
	return dir, build(dir, nil, "cmd/rouse", "cmd/roused", "cmd/rouse-egress")
})

// Agent returns the path of rouse-guest as Bin would leave it, and builds nothing else.
func Agent() (string, error) { return agent() }

var agent = sync.OnceValues(func() (string, error) {
	if dir := os.Getenv("ROUSE_BIN"); dir != "" {
		return filepath.Abs(filepath.Join(dir, "rouse-guest"))
	}
	dir, err := scratch()
	if err != nil {
		return "", err
	}
	dir = filepath.Join(dir, "bin")
	return filepath.Join(dir, "rouse-guest"), build(dir, static, "cmd/rouse-guest")
})

// static is the environment of a program that runs in a guest, which has no libc.
var static = []string{"CGO_ENABLED=0", "GOFLAGS="}

func build(dir string, env []string, packages ...string) error {
	args := []string{"build", "-buildvcs=false", "-ldflags=-s -w", "-o", dir + "/"}
	for _, name := range packages {
		args = append(args, module+"/"+name)
	}
	cmd := exec.Command("go", args...)
	cmd.Env = append(os.Environ(), env...)
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("building %v: %w\n%s", packages, err, output)
	}
	return nil
}
