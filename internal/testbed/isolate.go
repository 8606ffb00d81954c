package testbed

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/exec"

	"github.com/rouse-vm/rouse/internal/testbed/netns"
)

var fetches = []netns.Fetch{fetchModules}

// Prefetch registers, from an init function, a download that Isolate does while it
// still can. It should return quickly when the result is in the cache.
func Prefetch(fetch netns.Fetch) { fetches = append(fetches, fetch) }

// Isolate comes first in a program that starts servers or guests. It fetches what they
// need, and runs the program again in a network namespace with no route out.
func Isolate() {
	flag.Parse()
	if list := flag.Lookup("test.list"); list != nil && list.Value.String() != "" {
		fetches = nil
	}
	if err := netns.Enter(fetches...); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// fetchModules fills the module cache, so that the programs can be built inside, and
// only by a run that uses them.
func fetchModules(ctx context.Context) error {
	if os.Getenv("ROUSE_BIN") != "" {
		return nil
	}
	if result := Capture(exec.CommandContext(ctx, "go", "list", "-buildvcs=false", "-tags=stockcaddy", "-deps", module+"/internal/testbed/streams", module+"/cmd/...")); result.Code != 0 {
		return fmt.Errorf("downloading the programs' modules: %s", result.Stderr)
	}
	return nil
}
